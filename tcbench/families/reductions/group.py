"""The family group of REDUCTION and PREFIXSUM."""

import tcbench.families.reductions.implementations  # noqa: F401  (registers the implementations)
from tcbench.core.family import FamilyGroup
from tcbench.families.reductions.problem import FAMILIES
from tcbench.families.reductions.suites import DEFAULT_SWEEPS, SUITES, generate_wide_problems

GROUP = FamilyGroup(
    names=FAMILIES,
    default_sweeps=DEFAULT_SWEEPS,
    suites=SUITES,
    generate_wide_problems=generate_wide_problems,
)
