"""The interface between a package of benchmark families and the rest of the harness."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tcbench.core.problem import Problem
from tcbench.core.table_headers import TableKind

type Sweep = Iterable[Problem]  # iterated once per selection, so it must not be an iterator


class SizeSampler(Protocol):
    def __call__(self, minimum: int, maximum: int, multiple: int = 1) -> int:
        """Returns a uniformly distributed size, rounded to `multiple`."""


@dataclass(frozen=True)
class Option:
    """A command-line flag that modifies a group's sweeps. `name` "conv_layout" defines `--conv-layout`.

    `parse` converts the argument or raises `UsageError`. The value of a repeatable option is a list.
    """

    name: str
    help: str
    metavar: str | None = None
    parse: Callable[[Any], Any] = str
    choices: Sequence[str] | None = None
    is_repeatable: bool = False


@dataclass(frozen=True, kw_only=True)
class SweepSelection:
    """The user's shapes, suites and options. Each group reads the shapes and options that it defines."""

    shapes: Sequence[object] = ()
    models: Sequence[str] = ()  # restricts the shapes that have a model name; empty selects all
    column_major: bool = False
    suites: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # by `Option.name`; only those that were passed


@dataclass(frozen=True, kw_only=True)
class FamilyGroup:
    """The families of one package. A group that has shapes or options overrides the methods.

    `names` are the values of `Problem.family`. `generate_wide_problems` yields the group's part of the `wide`
    suite. `precision_tags` maps each family in a report's error chart to the tags of its precision variants.
    """

    names: Sequence[str]
    default_sweeps: Sequence[Sweep]
    suites: Mapping[str, Sweep] = field(default_factory=dict)
    generate_wide_problems: Callable[[SizeSampler], Iterable[Problem]] | None = None
    options: Sequence[Option] = ()
    precision_tags: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def list_table_kinds(self, column_major: bool) -> Sequence[TableKind]:
        """Returns the table formats of a `--shapes` file that hold this group's shapes."""
        return ()

    def build_shape_sweeps(self, selection: SweepSelection) -> Sequence[Sweep]:
        """Returns the sweeps of this group's shapes in `selection.shapes`, or raises `UsageError`."""
        return ()

    def apply_options(self, sweeps: Sequence[Sweep], selection: SweepSelection) -> Sequence[Sweep]:
        """Returns `sweeps` with the options applied to this group's own, or raises `UsageError`."""
        return sweeps

    def count_overrides(self, selection: SweepSelection) -> Mapping[str, int]:
        """Counts, by flag name without `--`, the shapes whose own value overrides the flag's."""
        return {}

    def find_no_match_hint(
        self, filter: str, selection: SweepSelection, problems: Sequence[Problem], name_parts: Collection[str]
    ) -> str | None:
        """Returns why `filter` matches no case of `problems`, if this group's options are the cause.

        `name_parts` holds the slash-separated parts of the names of those cases.
        """
        return None
