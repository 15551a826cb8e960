"""Dispatches the command, and converts each expected exception to an exit status and at most one line."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FrameType

from tcbench.cli.commands import COMMANDS
from tcbench.common.errors import MachineError, UsageError
from tcbench.common.subprocesses import open_standard_descriptors


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = arguments.pop(0) if arguments and arguments[0] in COMMANDS else "run"
    open_standard_descriptors()
    if sys.stdout is None or sys.stdout.closed:
        return _report_error(
            UsageError(f"standard output is closed; to discard it, use >{os.devnull}"), status=2
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    previous_handler = signal.signal(signal.SIGTERM, _exit_gracefully)
    try:
        status: int = import_module(f"tcbench.cli.{command}").main(arguments)
        sys.stdout.flush()
    except UsageError as error:
        return _report_error(error, status=2)
    except MachineError as error:
        return _report_error(error, status=1)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _discard_output()
        return 128 + signal.SIGPIPE
    except OSError as error:  # such as standard output on a full disk
        _discard_output()
        return _report_error(error, status=1)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return status


def _exit_gracefully(signal_number: int, frame: FrameType | None) -> None:
    """Raises `SystemExit`, which stops the worker and finalizes the result files, as Ctrl-C does."""
    sys.exit(128 + signal_number)


def _report_error(error: Exception, status: int) -> int:
    print(f"tcbench: {error}", file=sys.stderr)
    return status


def _discard_output() -> None:
    """Python flushes standard output again at exit, and would report the same error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
