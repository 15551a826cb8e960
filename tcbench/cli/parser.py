"""An `ArgumentParser` that raises a one-line `UsageError`."""

import argparse
from collections.abc import Callable, Sequence
from typing import NoReturn, override

from tcbench.cli.commands import COMMANDS
from tcbench.common.errors import UsageError
from tcbench.common.suggestions import format_correction


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, usage: str, description: str, epilog: str | None = None) -> None:
        # A new flag could make an abbreviation ambiguous, which would break scripts.
        super().__init__(prog, usage, description, epilog, allow_abbrev=False)

    @override
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        parsed, unknown = self.parse_known_args(arguments)
        if unknown:
            argument = unknown[0].partition("=")[0]
            known = self._option_string_actions if argument.startswith("-") else set(COMMANDS) - {argument}
            self.error(f"unknown argument {argument!r}{format_correction(argument, known) or '; see --help'}")
        return parsed


def make_argument_type[Value](parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """Preserves the error message of `parse`, which argparse would replace with "invalid value"."""

    def convert(text: str) -> Value:
        try:
            return parse(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert
