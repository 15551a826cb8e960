"""tcbench's kernels under pytest-benchmark: `pytest bench/ --benchmark-autosave`. Select with `-k`."""

import pytest

from tcbench.catalog import Selection, select_cases
from tcbench.families.wide import CASE_FILTER
from tcbench.pytest_plugin import KernelBenchmark

SUITES = ("large", "small", "decode", "unaligned", "batched", "fp32", "gemv")
TCBENCH_FILTER = "^[^/]+/tcbench/"

SELECTIONS = {
    "default": Selection(filter=TCBENCH_FILTER),
    **{suite: Selection(filter=TCBENCH_FILTER, suites=[suite]) for suite in SUITES},
    "wide": Selection(filter=CASE_FILTER, suites=["wide"]),
    "cpu": Selection(filter="^[SD]GEMM/openblas/", suites=["small"]),
}
# Tests are parametrized by case name, because pytest-benchmark saves their parameters as JSON.
CASES = {
    f"{suite}/{case.name.removesuffix('/manual_time')}": case
    for suite, selection in SELECTIONS.items()
    for case in select_cases(selection)
}


@pytest.mark.parametrize("name", CASES)
def test_case(benchmark_kernel: KernelBenchmark, name: str) -> None:
    case = CASES[name]
    assert benchmark_kernel(case.problem, case.implementation.name).status == "ok"
