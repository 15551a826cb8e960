"""The family group of network layers."""

import tcbench.families.layers.implementations  # noqa: F401  (registers the implementations)
from tcbench.core.family import FamilyGroup
from tcbench.families.layers.activation import Activation, Bypass
from tcbench.families.layers.batch_norm import BatchNorm
from tcbench.families.layers.dropout import Dropout
from tcbench.families.layers.lrn import Lrn
from tcbench.families.layers.pooling import Pooling
from tcbench.families.layers.softmax import Softmax
from tcbench.families.layers.suites import DEFAULT_SWEEPS, SUITES, generate_wide_problems

GROUP = FamilyGroup(
    names=[layer.family for layer in (Pooling, Lrn, Activation, Softmax, BatchNorm, Dropout, Bypass)],
    default_sweeps=DEFAULT_SWEEPS,
    suites=SUITES,
    generate_wide_problems=generate_wide_problems,
)
