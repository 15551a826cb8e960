import pytest

import tcbench


@pytest.mark.parametrize(
    ("name", "family", "tag"),
    [("bf16", "BF16GEMM", ""), ("fp64", "DGEMM", ""), ("fp16_acc", "HGEMM", "fp16_acc/")],
)
def test_precision_may_be_a_name(name, family, tag):
    problem = tcbench.Gemm(8, 8, 8, precision=name)
    assert (problem.family, problem.description) == (family, f"NT/{tag}M:8/N:8/K:8")
    assert problem == tcbench.Gemm(8, 8, 8, precision=problem.precision)


def test_gemv_precision_may_be_a_name():
    assert tcbench.Gemv.of(8, 8, precision="fp32").family == "SGEMV"


@pytest.mark.parametrize("precision", ["fp12", None, ["fp16"]])
def test_unknown_precision_is_rejected_with_the_choices(precision):
    with pytest.raises(tcbench.UsageError, match="precision must be one of fp16, bf16"):
        tcbench.Gemm(8, 8, 8, precision=precision)
