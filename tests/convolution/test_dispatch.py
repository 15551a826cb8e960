"""The `tcbench` implementation of CONV."""

import random
from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tcbench.catalog import Selection, select_cases
from tcbench.common.errors import Unsupported
from tcbench.convolution.dispatch import plan_convolution
from tcbench.cuda.device import get_current_gpu
from tcbench.families.convolution.problem import Convolution
from tcbench.gemm.layout import Binding
from tests.support.compiled_code import list_compiler_diagnostics, list_opcode_sets
from tests.support.harness import H100, measure_cases

PLAIN = Convolution(8, 64, 28, 28, 128, 3, 3, padding=(1, 1))


def generate_convolutions(count):
    rng = random.Random(0)

    def generate_pair(minimum, maximum):
        return rng.randint(minimum, maximum), rng.randint(minimum, maximum)

    for _ in range(count):
        groups, (c, k) = rng.choice([1, 1, 3]), rng.choices([1, 3, 8, 20, 40, 64, 136], k=2)
        sizes = rng.choice([1, 2, 37]), c * groups, *generate_pair(9, 30), k * groups, *generate_pair(1, 5)
        window = generate_pair(0, 3), generate_pair(1, 3), generate_pair(1, 2)
        yield Convolution(*sizes, *window, groups, rng.random() < 0.5, precision=rng.choice(["fp16", "bf16"]))


def generate_narrow_convolutions(count):
    """Includes batches large enough for each tiling of the direct kernel."""
    rng = random.Random(1)
    for problem in generate_convolutions(count):
        channels, groups = rng.choice([1, 2, 3, 4, 5, 6, 8, 12, 16, 20, 32]), problem.groups
        yield replace(problem, n=rng.choice([1, 700]), c=channels * groups, h=problem.h + 20, dilation=(1, 1))


@pytest.mark.parametrize(
    ("problem", "capability", "label_prefix"),
    [
        (PLAIN, 90, "implicit GEMM"),
        (replace(PLAIN, r=1, s=1, padding=(0, 0)), 90, "wgmma"),
        (replace(PLAIN, groups=16), 90, "merges 4 groups, direct"),
        (replace(PLAIN, groups=16, stride=(2, 2)), 90, "merges 16 groups, implicit GEMM"),
        (replace(PLAIN, k=64, groups=64), 90, "depthwise"),
        (replace(PLAIN, n=1, h=7, groups=8), 90, "implicit GEMM"),
        (replace(PLAIN, c=3), 90, "direct"),
        (replace(PLAIN, c=3), 80, "direct"),
        (replace(PLAIN, c=3), 75, "unfolds x"),
        (replace(PLAIN, c=3, h=224, w=224, r=16, s=16, stride=(16, 16)), 90, "unfolds x"),
        (replace(PLAIN, c=32, h=7, w=7), 90, "implicit GEMM"),
        (PLAIN, 80, "unfolds x, mma_sync"),
        (replace(PLAIN, stride=(9, 1)), 90, "unfolds x"),
        (replace(PLAIN, padding=(1, 129)), 90, "unfolds x"),
    ],
)
def test_algorithm_depends_on_layer_and_gpu(problem, capability, label_prefix):
    assert plan_convolution(problem.kernel_layout, replace(H100, capability=capability)).label.startswith(
        label_prefix
    )


def test_excessive_pixel_count_is_unsupported():
    with pytest.raises(Unsupported, match="at most"):
        plan_convolution(replace(PLAIN, n=2**22).kernel_layout, H100)


def test_implicit_gemm_compiles_to_wgmma():
    sources = [
        plan_convolution(problem.kernel_layout, H100).kernels[-1].source
        for problem in (PLAIN, replace(PLAIN, n=1, k=24))
    ]
    assert list_compiler_diagnostics(sources, H100.architecture) == []
    assert all("HGMMA" in opcodes for opcodes in list_opcode_sets(sources, H100.architecture))


@pytest.mark.parametrize(("capability", "shared_bytes"), [(90, 227 * 1024), (86, 99 * 1024)])
def test_direct_kernel_compiles_without_spills_for_target_gpu(capability, shared_bytes):
    gpu = replace(H100, capability=capability, shared_bytes_per_block=shared_bytes)
    large_filters = [Convolution(64, 32, 60, 60, 64, taps, taps) for taps in (3, 5, 7)]
    plans = [
        plan_convolution(problem.kernel_layout, gpu)
        for problem in (*generate_narrow_convolutions(6), *large_filters)
    ]
    sources = [kernel.source for plan in plans for kernel in plan.kernels if kernel.entry == "direct"]
    assert len(sources) >= 6
    assert list_compiler_diagnostics(sources, gpu.architecture) == []
    assert all("HMMA" in opcodes for opcodes in list_opcode_sets(sources, gpu.architecture))


@pytest.mark.gpu
@pytest.mark.parametrize(("channels", "stride"), [(3, 1), (3, 2), (8, 1)])
def test_nan_propagates_only_to_windows_that_contain_it(channels, stride):
    import cupy

    problem = Convolution(1, channels, 21, 21, 16, 3, 3, stride=(stride, stride))
    x, w = cupy.ones((21, 21, channels), "float16"), cupy.ones((16, 3, 3, channels), "float16")
    y = cupy.zeros((problem.p, problem.q, 16), "float16")
    x[9, 9] = cupy.nan
    plan_convolution(problem.kernel_layout, get_current_gpu()).launch(
        Binding(x.data.ptr, w.data.ptr, y.data.ptr)
    )
    sums = sliding_window_view(x.get(), (3, 3), axis=(0, 1))[::stride, ::stride].sum(axis=(2, 3, 4))
    np.testing.assert_array_equal(y.get(), np.repeat(sums[..., None], 16, axis=2))


@pytest.mark.gpu
def test_random_convolutions_are_correct():
    chunked = Convolution(9, 3, 200, 200, 5, 13, 13, dilation=(1, 2))
    problems = [
        PLAIN,
        chunked,
        replace(PLAIN, groups=64),
        replace(PLAIN, r=1, s=1, padding=(0, 0), groups=4),
        *generate_convolutions(24),
        *generate_narrow_convolutions(24),
    ]
    for n, channels, taps in ((90, 72, 3), (1, 20, 5), (3, 6, 4), (2, 8, 7), (2, 5, 3)):
        window = (taps // 2, 1), (1, 2 - n % 2), (1, 1 + n % 2)
        problems.append(Convolution(n, channels, 40, 45, channels, taps, taps, *window, channels, n == 3))
    results = measure_cases(select_cases(Selection(filter="/tcbench/", problems=problems)), repetitions=1)
    assert len(results) == len(problems)
    assert [(result.name, result.message) for result in results if result.status != "ok"] == []
