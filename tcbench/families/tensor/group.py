"""The family group of tensor operations."""

from tcbench.core.family import FamilyGroup
from tcbench.families.tensor.implementations import FAMILIES  # also registers the implementations
from tcbench.families.tensor.suites import DEFAULT_SWEEPS, SUITES, generate_wide_problems

GROUP = FamilyGroup(
    names=FAMILIES,
    default_sweeps=DEFAULT_SWEEPS,
    suites=SUITES,
    generate_wide_problems=generate_wide_problems,
)
