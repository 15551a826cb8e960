"""Lists the problems of a shapes file through the command line."""

from tcbench.cli.main import main
from tcbench.gemm.precisions import FAMILIES
from tests.support.paths import INPUTS

SAMPLES = INPUTS / "shapes"


def format_problem_names(case_names):
    """Returns the distinct names without the implementation and the timer suffix."""
    split_names = (name.removesuffix("/manual_time").split("/", 2) for name in case_names)
    return {f"{family}/{description}" for family, _, description in split_names}


def expand_families(names):
    """Replaces `*` with every GEMM family."""
    return {name.replace("*", family) for name in names for family in FAMILIES}


def list_problems(capsys, path, *flags):
    """Returns the problem names and standard error."""
    status = main(["--shapes", str(path), "--list", *flags])
    output = capsys.readouterr()
    assert status == 0, output.err
    return format_problem_names(output.out.split()), output.err


def get_error(capsys, path, *flags):
    assert main(["--shapes", str(path), "--list", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


def write_shapes(directory, text):
    path = directory / "shapes.txt"
    path.write_text(text)
    return path
