"""The sums and scans compile cleanly, and use tensor cores exactly where their names indicate it."""

from contextlib import suppress
from dataclasses import replace

import pytest

from tcbench.common.errors import Unsupported
from tcbench.core.implementation import list_cases
from tcbench.families.reductions.problem import PrefixSum, Reduction
from tests.support.compiled_code import get_opcodes, list_compiler_diagnostics
from tests.support.harness import H100

TUNED_NAMES = ("tensor_cores", "shuffles")


def check_compiled_kernels(selections, gpu):
    """`selections` pairs problem arguments with implementation names. Returns the supported names."""
    named_sources = []
    for problem_type in (Reduction, PrefixSum):
        for arguments, names in selections:
            for case in list_cases(problem_type(*arguments)):
                if (implementation := case.implementation).name in names:
                    with suppress(Unsupported):
                        kernels = implementation.kernels(case.problem, gpu)
                        named_sources.append((implementation.name, [kernel.source for kernel in kernels]))
    assert (
        list_compiler_diagnostics(
            [source for _, sources in named_sources for source in sources], gpu.architecture
        )
        == []
    )
    for name, sources in named_sources:
        expects_tensor_cores = name == "tensor_cores" or "mma_" in name
        assert ("HMMA" in get_opcodes(sources[0], gpu.architecture)) == expects_tensor_cores, (
            name,
            sources[0],
        )
    return {name for name, _ in named_sources}


def test_tuned_kernels_compile():
    sizes = [(2**28, length) for length in (3, 16, 100, 2048, 50257, 0)]
    sizes += [(2**18, 0, "bf16"), (2**24 + 1, 2**20, "bf16", 3)]
    assert check_compiled_kernels([(size, TUNED_NAMES) for size in sizes], H100) == set(TUNED_NAMES)


def test_paper_algorithms_compile():
    selections = [
        ((4096, 16), ("wmma_16", "mma_16n_opt")),
        ((2**20, 512, "bf16"), ("wmma_256n_block", "mma_16n_block")),
        ((2**20,), ("wmma_atomic_ballot", "mma_three_kernels_256n")),
    ]
    assert len(check_compiled_kernels(selections, H100)) == 6


def test_cub_kernels_compile():
    assert len(check_compiled_kernels([((4096, 32), ("cub_best", "cub_warp", "cub_block"))], H100)) == 3


@pytest.mark.parametrize(
    ("capability", "expected_names"), [(75, {"shuffles"}), (86, set(TUNED_NAMES)), (120, set(TUNED_NAMES))]
)
def test_tuned_kernels_compile_for_other_architectures(capability, expected_names):
    gpu = replace(H100, capability=capability)
    assert check_compiled_kernels([((2**20,), TUNED_NAMES)], gpu) == expected_names
