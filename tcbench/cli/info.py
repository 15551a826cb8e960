"""`tcbench info`: the device, the libraries, the measured peaks, and missing dependencies."""

from collections.abc import Sequence

from tcbench.cli.flags import add_machine_flags, build_settings
from tcbench.cli.machine_info import describe_machine
from tcbench.cli.parser import Parser


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "tcbench info",
        usage="tcbench info [options]",
        description="Shows the device, the libraries, the measured peaks, and missing dependencies.",
    )
    add_machine_flags(parser)
    settings = build_settings(parser.parse(arguments))

    from tcbench.measure.supervisor import Supervisor  # deferred so that --help is fast

    with Supervisor(settings) as supervisor:
        print(describe_machine(supervisor.machine, supervisor.measure_peaks(), settings), end="")
    return 0
