"""Command lines of MIOpenDriver, as written by MIOPEN_ENABLE_LOGGING_CMD, and of op_driver."""

import re

from tcbench.common.errors import UsageError
from tcbench.families.convolution import op_driver
from tcbench.families.convolution.shape_files import ModelLayer
from tcbench.families.convolution.sweeps import ConvolutionOptions
from tcbench.shape_files.command_lines import (
    ARGUMENTS_PATTERN,
    describe_unknown_flag,
    parse_flags,
    remove_trailing_text,
)

_COMMAND = re.compile(rf"(?:MIOpenDriver|op_driver)(?:\.exe)?\s+(\w+{ARGUMENTS_PATTERN})")
_SOLUTION = re.compile(r" -S \S+")
_FLAG_NAMES = {flag: names for names in op_driver.ALL_FLAGS for flag in names.split()}
_IGNORED_FLAGS = ("-G", "--gpualloc")


def extract_call(line: str) -> str | None:
    command = _COMMAND.search(line)
    return _SOLUTION.sub("", remove_trailing_text(command[1])) if command else None


def parse_call(call: str) -> tuple[ModelLayer, list[str]]:
    command, *tokens = call.split()
    if command not in op_driver.PRECISIONS:
        raise UsageError(f"the command {command!r:.40} is not one of {', '.join(op_driver.PRECISIONS)}")
    flags = parse_flags(tokens)
    values = {_FLAG_NAMES[flag]: value for flag, value in flags.items() if flag in _FLAG_NAMES}
    problems = op_driver.make_convolutions(values, op_driver.PRECISIONS[command])
    first = problems[0]
    forms = ConvolutionOptions(
        tuple(problem.direction for problem in problems), (first.precision,), (first.layout,)
    )
    unknown_flags = [flag for flag in flags if flag not in _FLAG_NAMES and flag not in _IGNORED_FLAGS]
    return ModelLayer(first, forms=forms), list(map(describe_unknown_flag, unknown_flags))
