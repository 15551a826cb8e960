import re

import pytest

from tcbench.catalog import Selection, add_baseline_cases, select_cases
from tcbench.common.errors import UsageError
from tcbench.core.implementation import registry
from tcbench.families.gemm.language_models import MODELS
from tcbench.families.gemm.problem import Gemm
from tcbench.families.gemm.shapes import Shape
from tcbench.families.gemm.suites import SUITES
from tcbench.families.registry import GROUPS
from tcbench.gemm.precisions import FAMILIES, SGEMM

GEMM, GEMV = Shape(2, 3, 5), Shape(2, 3)


def list_problems(filter="", **selection):
    return list(dict.fromkeys(case.problem for case in select_cases(Selection(filter=filter, **selection))))


def list_descriptions(filter, **selection):
    return [problem.description for problem in list_problems(filter, **selection)]


def list_families(**selection):
    return [problem.family for problem in list_problems(**selection)]


def test_default_sweep_lists_every_family_contiguously():
    problem_families = list_families()
    expected_first = [*FAMILIES, "HGEMV", "SGEMV", "REDUCTION", "PREFIXSUM"]
    assert list(dict.fromkeys(problem_families))[: len(expected_first)] == expected_first
    assert set(problem_families) >= set(registry)
    assert problem_families == sorted(problem_families, key=problem_families.index)


def test_group_names_are_the_families_of_the_default_sweep():
    for group in GROUPS:
        assert set(group.names) == {problem.family for sweep in group.default_sweeps for problem in sweep}


def test_default_sweep_has_each_class_of_hgemm():
    assert {
        "NT/M:128/N:128/K:128",
        "TT/M:2048/N:2048/K:2048",
        "NT/M:1/N:4096/K:4096",
        "NT/M:2047/N:2049/K:2051",
        "NT/M:16/N:16/K:16/batch:65536",
        "NT/fp32_out/M:2048/N:2048/K:2048",
        "NT/fp16_acc/M:2048/N:2048/K:2048",
    } <= set(list_descriptions("HGEMM"))


@pytest.mark.parametrize("suite", SUITES)
def test_suite_names_are_unique_and_well_formed(suite):
    names = [case.name for case in select_cases(Selection(suites=[suite]))]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"\w+/\w+/[NT]+(/\w+:\d+)+/manual_time", name) for name in names)


@pytest.mark.parametrize(
    ("suite", "filter", "count"),
    [
        ("large", "HGEMM", 4),
        ("unaligned", "HGEMM", 7),
        ("batched", "HGEMM", 4),
        ("fp32", "", 3),
        ("tcu_scope_gemm", "HGEMM", 59),
        ("tcu_scope_gemv", "SGEMV/.*/N/", 58),
        ("tcu_scope_tall", "HGEMM", 6),
    ],
)
def test_suite_has_expected_problem_count(suite, filter, count):
    assert len(list_problems(filter, suites=[suite])) == count


def test_language_model_suites_have_expected_shapes():
    sizes = [(each.m, each.n, each.k) for each in list_problems("BF16", suites=["llama3_8b_prefill"])]
    assert sizes == [(2048, 6144, 4096), (2048, 4096, 4096), (2048, 28672, 4096), (2048, 4096, 14336)]
    assert "NT/M:1/N:50257/K:768" in list_descriptions("HGEMM", suites=["gpt2_decode"])


@pytest.mark.parametrize(
    ("model", "layer_count", "embedding_count", "billions"),
    [
        ("gpt2", 12, 1, "0.124"),
        ("llama2_7b", 32, 2, "6.74"),
        ("llama3_8b", 32, 2, "8.03"),
        ("llama3_70b", 80, 2, "70.6"),
        ("qwen2_7b", 28, 2, "7.62"),
    ],
)
def test_language_model_shapes_match_published_parameter_counts(
    model, layer_count, embedding_count, billions
):
    *layer, vocabulary = (shape.n * shape.k for shape in MODELS[model].list_decode_shapes() if shape.m == 1)
    assert f"{(layer_count * sum(layer) + embedding_count * vocabulary) / 1e9:.3g}" == billions


def test_shape_selects_gemm_or_gemv_families():
    assert list_families(shapes=[GEMM]) == list(FAMILIES)
    assert list_families(shapes=[GEMV]) == ["HGEMV", "SGEMV"]


def test_selection_is_union_of_sources_without_duplicates():
    cube = Shape(512, 512, 512)
    selected = list_problems(
        "HGEMM", shapes=[GEMM, cube, GEMM], suites=["small", "small"], problems=[Gemm(2, 3, 5)]
    )
    assert selected == [Gemm(2, 3, 5), Gemm(512, 512, 512), Gemm(1024, 1024, 1024)]


def test_shape_values_override_options():
    options = {"trans": ("NN", "TT"), "batch": 7, "alpha": 2, "beta": 0.5}
    assert list_descriptions("SGEMM", shapes=[GEMM, Shape(1, 1, 1, "TN", 1)], options=options) == [
        "NN/alpha=2/beta=0.5/M:2/N:3/K:5/batch:7",
        "TT/alpha=2/beta=0.5/M:2/N:3/K:5/batch:7",
        "TN/alpha=2/beta=0.5/M:1/N:1/K:1",
    ]


def test_variant_is_added_on_request():
    assert list_descriptions("HGEMM", shapes=[GEMM], options={"variant": ["fp16_acc"]}) == [
        "NT/M:2/N:3/K:5",
        "NT/fp16_acc/M:2/N:3/K:5",
    ]


def test_column_major_applies_to_the_users_shapes_only():
    selected = list_descriptions(
        "HGEM", shapes=[GEMM, Shape(2, 3, 5, "TN"), GEMV], suites=["small"], column_major=True
    )
    assert selected[:3] == ["NN/M:3/N:2/K:5", "NT/M:3/N:2/K:5", "NT/M:512/N:512/K:512"]
    assert selected[-1] == "T/M:3/N:2"


def test_int8_is_excluded_with_fractional_scalars():
    assert set(FAMILIES) - set(list_families(shapes=[GEMM], options={"alpha": 1.1})) == {"INT8GEMM"}


def test_filter_uses_google_benchmark_syntax():
    assert list_families(filter="all", shapes=[GEMV]) == ["HGEMV", "SGEMV"]
    assert list_families(filter="-^H", shapes=[GEMV]) == ["SGEMV"]
    assert list_families(filter="^FP[[:digit:]]", shapes=[GEMM]) == ["FP8GEMM"]


def test_baseline_is_added_once():
    cases = select_cases(Selection(filter="openblas", problems=[Gemm(2, 3, 5, precision=SGEMM)]))
    assert [case.implementation.name for case in add_baseline_cases(cases)] == ["openblas", "cublas_best"]
    assert add_baseline_cases(add_baseline_cases(cases)) == add_baseline_cases(cases)


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"filter": "hgemm"}, "did you mean 'HGEMM'?"),
        ({"filter": "^HGEMM/cublas_bset/"}, "did you mean '^HGEMM/cublas_best/'?"),
        ({"filter": "SGEMM/NT/cublas"}, "the most similar name is SGEMM/cublas/NT/"),
        ({"filter": "zzz"}, "the selected families are HGEMM, "),
        ({"filter": "HGEMV", "shapes": [GEMM]}, "the selected families are HGEMM, "),
        ({"filter": "fp32_out", "shapes": [GEMM]}, "add --variant fp32_out"),
        ({"filter": "INT8", "options": {"beta": 0.5}}, "must be integers"),
        ({"filter": "HGEMM("}, "not a valid regex"),
        ({"suites": ["lagre"]}, "did you mean large?"),
        ({"suites": ["zzz"]}, "the suites are large, "),
        ({"column_major": True}, "requires a GEMM or GEMV shape"),
        ({"shapes": [GEMV], "options": {"batch": 2}}, "has no batch"),
        ({"suites": ["gemv"], "options": {"batch": 2}}, "has no batch"),
        ({"shapes": [GEMV], "options": {"trans": ("NT",)}}, "N or T for an MxN shape"),
    ],
)
def test_invalid_selection_error_includes_hint(selection, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        select_cases(Selection(**selection))


def test_selection_above_max_cases_is_rejected(monkeypatch):
    monkeypatch.setattr("tcbench.catalog.MAX_CASES", 4)
    assert len(select_cases(Selection(filter="HGEMM/cublas/", suites=["large"]))) == 4
    with pytest.raises(UsageError, match="at most 4 cases; select fewer with --filter"):
        select_cases(Selection(suites=["large"]))
