"""Selects the cases of a run through the family registry. It imports no CUDA library."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from tcbench.common.errors import UsageError
from tcbench.common.log import create_logger
from tcbench.common.suggestions import format_suggestion
from tcbench.core.family import Sweep, SweepSelection
from tcbench.core.filters import compile_filter, correct_filter, find_most_similar_name
from tcbench.core.implementation import Case, group_by_problem, list_cases
from tcbench.core.problem import Problem
from tcbench.families.registry import GROUPS
from tcbench.families.wide import WideSweep

SUITES: dict[str, Sweep] = {name: sweep for group in GROUPS for name, sweep in group.suites.items()}
SUITES["wide"] = WideSweep(GROUPS)

MAX_CASES = 100_000  # a result file with many more cases would be too large to read back


@dataclass(frozen=True, kw_only=True)
class Selection(SweepSelection):
    """Selects the union of `shapes`, `suites` and `problems`, or the default sweep if all three are empty."""

    filter: str = ""
    problems: Sequence[Problem] = ()


def select_cases(selection: Selection) -> list[Case]:
    """Returns the cases that match the filter, grouped by family and problem.

    Raises `UsageError` if there are none, or more than `MAX_CASES`.
    """
    matches = compile_filter(selection.filter)
    problems = _list_problems(selection)
    matching = (case for problem in problems for case in list_cases(problem) if matches(case.name))
    cases = list(islice(matching, MAX_CASES + 1))
    if len(cases) > MAX_CASES:
        raise UsageError(f"a run may have at most {MAX_CASES} cases; select fewer with --filter")
    if not cases:
        raise UsageError(f"no case matches {selection.filter!r}: {_explain_no_match(selection, problems)}")
    return cases


def add_baseline_cases(cases: Iterable[Case]) -> list[Case]:
    """Returns `cases` and the baseline case of each of their problems, which `speedup` requires."""
    grouped = group_by_problem(cases)
    for problem, selected in grouped.items():
        selected += [
            case
            for case in list_cases(problem)
            if case.implementation.name == problem.baseline and case not in selected
        ]
    return list(chain.from_iterable(grouped.values()))


def _list_problems(selection: Selection) -> list[Problem]:
    by_family: dict[str, dict[Problem, None]] = {}
    for problem in chain(selection.problems, *_build_sweeps(selection)):
        by_family.setdefault(problem.family, {})[problem] = None
    return list(chain.from_iterable(by_family.values()))


def _build_sweeps(selection: Selection) -> Sequence[Sweep]:
    sweeps: Sequence[Sweep] = [
        *(sweep for group in GROUPS for sweep in group.build_shape_sweeps(selection)),
        *map(_get_suite, selection.suites),
    ]
    if not sweeps and not selection.problems:
        sweeps = [sweep for group in GROUPS for sweep in group.default_sweeps]
    for group in GROUPS:
        sweeps = group.apply_options(sweeps, selection)
    _log_overridden_flags(selection)
    return sweeps


def _log_overridden_flags(selection: Selection) -> None:
    for group in GROUPS:
        for flag, shape_count in group.count_overrides(selection).items():
            if shape_count:
                create_logger("warning").warning(
                    f"--{flag} does not apply to shapes with their own value", shapes=shape_count
                )


def _get_suite(name: str) -> Sweep:
    if name not in SUITES:
        raise UsageError(f"unknown suite {name!r}{format_suggestion(name, SUITES, 'the suites are')}")
    return SUITES[name]


def _explain_no_match(selection: Selection, problems: Sequence[Problem]) -> str:
    """Returns the most likely reason that the filter matches no case, with a hint."""
    names = [case.name for problem in problems for case in list_cases(problem)]
    name_parts = {part for name in names for part in name.split("/")}
    for group in GROUPS:
        if hint := group.find_no_match_hint(selection.filter, selection, problems, name_parts):
            return hint
    families = list(dict.fromkeys(problem.family for problem in problems))
    unselected_families = {family for group in GROUPS for family in group.names}.difference(families)
    if not any(family in selection.filter for family in unselected_families):
        corrected = correct_filter(selection.filter, name_parts)
        if any(map(compile_filter(corrected), names)):
            return f"did you mean {corrected!r}?"
        if closest := find_most_similar_name(corrected, names):
            return f"the most similar name is {closest}"
    return f"the selected families are {', '.join(families)}; --list without a filter prints every name"
