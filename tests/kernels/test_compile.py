"""Every kernel compiles without warnings or spills, and to the expected tensor-core instructions."""

import re
from contextlib import suppress
from dataclasses import replace

import pytest

from tcbench.catalog import Selection, select_cases
from tcbench.common.dtypes import DataType
from tcbench.common.errors import Unsupported
from tcbench.core.implementation import list_cases
from tcbench.cuda.compiler import KERNELS, CompileError, Source, compile_source
from tcbench.cuda.convert import get_conversion_kernel
from tcbench.families.convolution.problem import Convolution
from tcbench.families.gemm.gemv.problem import Gemv
from tcbench.families.gemm.problem import Gemm
from tcbench.gemm.ladder import Tiling, mma_sync
from tcbench.gemm.precisions import BASE_PRECISIONS, DGEMM, HGEMM, SGEMM, TF32GEMM, VARIANT_PRECISIONS
from tcbench.measure.peaks import list_peak_kernels
from tcbench.measure.regions import STAGE
from tests.support.compiled_code import list_compiler_diagnostics, list_opcode_sets
from tests.support.harness import H100
from tests.support.strategies import generate_random_gemms

OTHER_GPUS = [
    replace(H100, name="other", capability=capability, shared_bytes_per_block=1024 * kilobytes)
    for capability, kilobytes in {75: 64, 80: 163, 86: 99, 89: 99, 100: 227, 120: 99}.items()
]
WGMMA_OPCODES = {"HGMMA", "QGMMA", "IGMMA"}
TENSOR_CORE_OPCODES_BY_FILE = {
    "gemm/hopper/gemm.cu": WGMMA_OPCODES,
    "harness/peak_wgmma.cu": WGMMA_OPCODES,
    **dict.fromkeys(
        ["gemm/tiny_batch.cu", "gemm/cutlass_sm80.cu", "convolution/direct/direct.cu"]
        + [f"gemm/ladder/{name}.cu" for name in ("wmma_naive", "wmma_shared", "mma_sync")],
        frozenset({"HMMA", "QMMA", "IMMA", "DMMA"}),
    ),
}
KERNEL_FILES = {str(path.relative_to(KERNELS)) for path in KERNELS.rglob("*.cu")}
HOPPER_FILES = {"gemm/hopper/gemm.cu", "gemm/split.cu", "harness/peak_wgmma.cu"}
FILES_FROM_SM_80 = {"gemm/cutlass_sm80.cu", "gemm/ladder/mma_sync.cu", "gemm/tiny_batch.cu"}
FILES_FROM_SM_80 |= {"reductions/paper/sum.cu", "reductions/paper/scan.cu", "convolution/direct/direct.cu"}
# The default sweep has no layer with so few channels per group.
NARROW_CONVOLUTIONS = [
    Convolution(32, c, 56, 56, 64, 3, 3, groups=groups) for c, groups in ((3, 1), (64, 16), (64, 64))
]
NARROW_CONVOLUTIONS.append(Convolution(32, 3, 56, 56, 64, 3, 3, dilation=(2, 2)))
# These have the highest register pressure in mma_sync.
TRANSPOSED_GEMMS = [
    Gemm(4096, 4096, 4096, trans, precision=precision)
    for trans in ("NN", "TN")
    for precision in (TF32GEMM, DGEMM)
]
LONG_K_GEMMS = [
    Gemm(size, size, 20_000, "TN", precision=precision) for size in (24, 400) for precision in (SGEMM, DGEMM)
]
LONG_K_GEMMS.append(Gemm(64, 64, 20_000))


def list_sources(cases, gpu):
    sources = [Source(f"harness/{name}.cu") for name in ("timing", "memory", "spin")]
    sources.append(STAGE.source)
    sources += [peak.kernel.source for peak in list_peak_kernels(gpu).values()]
    sources += [
        get_conversion_kernel(DataType.FP32, DataType.FP8).source,
        get_conversion_kernel(DataType.BF16, DataType.FP64).source,
    ]
    for case in cases:
        with suppress(Unsupported):
            if case.implementation.kernels:
                sources += [kernel.source for kernel in case.implementation.kernels(case.problem, gpu)]
    return list(dict.fromkeys(sources))


def get_kernel_file(source):
    """Maps the cached copy from which a CUB kernel is compiled to its original path."""
    return re.sub(r".*/cub-\w+/", "reductions/cub/", source.file)


def compile_and_check(cases, gpu):
    """Compiles the kernels of `cases` and one per other file of the default sweep. Returns the file set."""
    sources = list_sources(cases, gpu)
    default_cases = select_cases(Selection()) + select_cases(Selection(problems=NARROW_CONVOLUTIONS))
    default_sources = {get_kernel_file(source): source for source in list_sources(default_cases, gpu)}
    sources += [
        default_sources[file] for file in sorted(default_sources.keys() - set(map(get_kernel_file, sources)))
    ]
    assert list_compiler_diagnostics(sources, gpu.architecture) == []
    tensor_core_sources = [source for source in sources if source.file in TENSOR_CORE_OPCODES_BY_FILE]
    for source, actual_opcodes in zip(
        tensor_core_sources, list_opcode_sets(tensor_core_sources, gpu.architecture), strict=True
    ):
        assert TENSOR_CORE_OPCODES_BY_FILE[source.file] & actual_opcodes, source
    return set(map(get_kernel_file, sources))


def test_hopper_kernels_compile_cleanly():
    suites = ["large", "small", "decode", "unaligned", "batched", "gemv", "tcu_scope_tall"]
    cases = select_cases(Selection(filter="GEM[MV]/"))
    cases += select_cases(Selection(filter="[HS]GEM[MV]/tcbench/", suites=suites))
    random_problems = [
        gemm for precision in BASE_PRECISIONS for gemm in generate_random_gemms(precision, 4, largest=3000)
    ]
    cases += [
        case
        for gemm in random_problems + LONG_K_GEMMS
        for case in list_cases(gemm)
        if case.implementation.name == "tcbench"
    ]
    cases += select_cases(Selection(filter="/mma_sync/", problems=TRANSPOSED_GEMMS))
    assert compile_and_check(cases, H100) == KERNEL_FILES


@pytest.mark.parametrize("gpu", OTHER_GPUS, ids=lambda gpu: gpu.architecture)
def test_other_gpus_compile_cleanly(gpu):
    large = [
        Gemm(4096, 4096, 4096, precision=precision) for precision in (*BASE_PRECISIONS, *VARIANT_PRECISIONS)
    ]
    problems = [*large, Gemm(99, 99, 99, "TN"), Gemm(8, 8, 8, batch=9999)]
    problems += LONG_K_GEMMS
    problems += [Gemv.of(4095, 4097, trans, precision) for trans in "NT" for precision in (HGEMM, SGEMM)]
    cases = [
        case
        for problem in problems
        for case in list_cases(problem)
        # CUTLASS is slow to compile, so only one of its tile shapes is tested.
        if not case.implementation.name.startswith("cutlass")
        or (problem == large[0] and case.implementation.name.endswith("huge"))
    ]
    cases += select_cases(Selection(filter="/mma_sync/", problems=TRANSPOSED_GEMMS))
    assert compile_and_check(cases, gpu) == KERNEL_FILES - HOPPER_FILES - (
        FILES_FROM_SM_80 if gpu.capability < 80 else set()
    )


@pytest.mark.parametrize("gpu", [H100, *OTHER_GPUS], ids=lambda gpu: gpu.architecture)
def test_exceeding_shared_memory_limit_fails_to_compile(tmp_path, gpu):
    (tmp_path / "limit.cu").write_text("""#include "common/launch.cuh"
        LAUNCH_SHAPE(at_limit, 32, LIMIT)
        LAUNCH_SHAPE(over_limit, 32, LIMIT + 1)""")
    with pytest.raises(CompileError) as error:
        compile_source(
            Source(str(tmp_path / "limit.cu"), (("LIMIT", gpu.shared_bytes_per_block),)), gpu.architecture
        )
    assert re.findall(r"\((\d)\): error: .*too much shared memory", str(error.value)) == ["3"]


@pytest.mark.parametrize("tiling", [Tiling(128, 64, 64, 32, 128, 3), Tiling(96, 32, 48, 16, 128, 3)], ids=str)
def test_custom_tiling_without_transpose_support_packs_operands(tiling):
    plan = mma_sync(Gemm(512, 512, 512, "TN", precision=DGEMM).layout, H100, tiling)
    assert "packs both" in plan.label
    assert list_compiler_diagnostics([kernel.source for kernel in plan.kernels], H100.architecture) == []


def test_register_spill_is_detected(tmp_path):
    (tmp_path / "spills.cu").write_text("""
        extern "C" __global__ void __launch_bounds__(1024, 2) spills(volatile float* x) {
          float values[64];
          for (int i = 0; i < 64; ++i) values[i] = x[i];
          for (int i = 0; i < 64; ++i) x[i] = values[63 - i];
        }""")
    assert "bytes spill" in list_compiler_diagnostics([Source(str(tmp_path / "spills.cu"))], "sm_90a")[0][1]


def test_serialised_wgmma_is_detected(tmp_path):
    (tmp_path / "serial.cu").write_text("""
        #define TILE_N 8
        #include "hopper/wgmma.cuh"
        using Mma = Wgmma<__half, float, true, true>;
        extern "C" __global__ void serial(float* x, uint32_t a) {
          Mma::Accumulators sums = {};
          wgmma_begin();
          Mma::multiply_step(sums, a, 0, a, 0, true);
          sums.registers[0] += *x;
          Mma::multiply_step(sums, a, 1, a, 1, true);
          wgmma_commit();
          wgmma_wait<0>();
          *x = sums[0];
        }""")
    (_, line), *_ = list_compiler_diagnostics([Source(str(tmp_path / "serial.cu"))], "sm_90a")
    assert "serialized" in line or "wait_group is injected" in line  # by NVRTC version


def test_cute_containers_support_structured_bindings(tmp_path):
    (tmp_path / "bindings.cu").write_text("""
        #include <cute/tensor.hpp>
        extern "C" __global__ void bindings(float* x) {
          auto [row, scale] = cute::make_tuple(cute::_2{}, x[0]);
          auto [first, second] = cute::array<float, 2>{x[1], x[2]};
          auto [column, stride] = cute::make_arithmetic_tuple(1, cute::_4{});
          static_assert(decltype(row)::value == 2 && decltype(stride)::value == 4);
          static_assert(std::tuple_size<cute::type_list<int, char>>::value == 2);
          static_assert(std::tuple_size<cute::array_subbyte<cute::uint4_t, 6>>::value == 6);
          x[row * stride + column] = scale * first + second;
        }""")
    assert list_compiler_diagnostics([Source(str(tmp_path / "bindings.cu"))], H100.architecture) == []
