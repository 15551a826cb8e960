"""The family groups. Importing this module registers their implementations and loads no CUDA library."""

from importlib import import_module

from tcbench.core.family import FamilyGroup

# In the order of `--list`. Each package defines `GROUP` in its group.py.
_PACKAGES = (
    "gemm",
    "reductions",
    "convolution",
    "layers",
    "tensor",
)

GROUPS: list[FamilyGroup] = [import_module(f"tcbench.families.{name}.group").GROUP for name in _PACKAGES]
OPTIONS = {option.name: option for group in GROUPS for option in group.options}
PRECISION_TAGS = {family: tags for group in GROUPS for family, tags in group.precision_tags.items()}
