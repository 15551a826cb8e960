"""Hopper GEMM tilings, including those that the cost model would not select."""

from dataclasses import replace
from functools import partial
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcbench.core.implementation import Case, Implementation
from tcbench.cuda.device import get_current_gpu
from tcbench.families.gemm.problem import TRANSPOSITIONS, Gemm
from tcbench.gemm.hopper import planner
from tcbench.gemm.hopper.candidates import Candidate, list_candidates, list_single_pass_candidates
from tcbench.gemm.hopper.tail import enumerate_tail_splits
from tcbench.gemm.hopper.tiling import Tiling
from tcbench.gemm.precisions import BF16GEMM, FP8GEMM, HGEMM, INT8GEMM, TF32GEMM
from tests.support.harness import H100, measure_cases

deterministic = settings(derandomize=True, max_examples=15, deadline=None, database=None)
sizes = st.integers(1, 9000)
gemms = st.builds(Gemm, sizes, sizes, sizes, st.sampled_from(TRANSPOSITIONS))


@deterministic
@given(gemms)
def test_shifted_edge_tile_covers_edge_and_is_vector_aligned(gemm):
    for tiling, _, layout in list_candidates(planner.compute_aligned_layout(gemm.layout), H100):
        row, column = tiling.compute_max_tile_origin(layout)
        assert row + tiling.tile_m >= layout.m
        assert column + tiling.tile_n >= layout.n
        assert row % 8 == 0 or (layout.a_is_k_major and layout.c.row_stride != 1)
        assert column % 8 == 0 or (layout.b_is_k_major and layout.c.column_stride != 1)


def test_edge_tiles_are_not_shifted_when_c_is_read():
    for tiling, _, layout in list_candidates(Gemm(200, 200, 64, beta=1).layout, H100):
        assert min(tiling.compute_max_tile_origin(layout)) > 200


def list_tail_splits(gemm, gpu):
    return list(enumerate_tail_splits(list_candidates(planner.compute_aligned_layout(gemm.layout), gpu), gpu))


@deterministic
@given(gemms)
def test_main_and_tail_regions_partition_output(gemm):
    for main, tail in list_tail_splits(gemm, H100):
        main_layout = main.untransposed_layout
        is_row_split = main_layout.m + tail.m == gemm.m and main_layout.n == tail.n == gemm.n
        is_column_split = main_layout.n + tail.n == gemm.n and main_layout.m == tail.m == gemm.m
        assert is_row_split != is_column_split
        assert min(tail.m, tail.n) > 0


def assert_cases_pass(cases):
    results = measure_cases(cases, repetitions=1)
    assert [(result.name, result.message) for result in results if result.status != "ok"] == []


def prepare_tail_split(is_row_split, problem, arrays):
    gpu = replace(get_current_gpu(), sm_count=8)  # so that a small GEMM takes several waves
    tail_splits = list_tail_splits(problem, gpu)
    main, tail = next(pair for pair in tail_splits if (pair[1].n == problem.n) == is_row_split)
    tail_candidate = list_single_pass_candidates(tail, gpu)[-1]
    return partial(
        planner.plan_choice((main, tail_candidate), problem.layout, gpu).launch, problem.bind(arrays)
    )


def prepare_cluster_shape(shape, problem, arrays):
    ranked = planner.rank_choices(problem.layout, get_current_gpu())
    choice = next(
        choice for choice in ranked if (choice[0].tiling.cluster_m, choice[0].tiling.cluster_n) == shape
    )
    return partial(
        planner.plan_choice(choice, problem.layout, get_current_gpu()).launch, problem.bind(arrays)
    )


@pytest.mark.gpu
def test_tail_splits_and_clusters_match_reference():
    split_gemms = [Gemm(1100, 1203, 200, trans, alpha=2, beta=beta) for trans, beta in (("NT", 0), ("TN", 3))]
    split_gemms += [
        Gemm(1104, 1208, 272, precision=precision) for precision in (BF16GEMM, TF32GEMM, FP8GEMM, INT8GEMM)
    ]
    cluster_gemms = [Gemm(424, 616, 200, trans, precision=HGEMM) for trans in TRANSPOSITIONS]
    variants = [
        (gemm, partial(prepare_tail_split, is_row_split))
        for gemm in split_gemms
        for is_row_split in (True, False)
    ]
    variants += [
        (gemm, partial(prepare_cluster_shape, shape))
        for gemm in cluster_gemms
        for shape in ((2, 2), (4, 2), (1, 4))
    ]
    cases = [
        Case(gemm, Implementation(f"variant{i}", (), prepare)) for i, (gemm, prepare) in enumerate(variants)
    ]
    assert_cases_pass(cases)


def prepare_tiling(tiling, is_transposed, problem, arrays):
    gpu = replace(get_current_gpu(), sm_count=4)  # so that each block processes several tiles
    candidate = Candidate(tiling, is_transposed, problem.layout)
    return partial(planner.plan_choice((candidate,), problem.layout, gpu).launch, problem.bind(arrays))


@pytest.mark.gpu
def test_beta_is_applied_with_full_and_partial_staging_of_aligned_c():
    tilings = Tiling(64, 80), Tiling(128, 128, ping_pong=True), Tiling(128, 256, 2), Tiling(192, 176)
    k_by_precision = {HGEMM: 456, TF32GEMM: 16}  # several K tiles, and one
    cases = [
        Case(
            Gemm(616, 712, k, batch=2, precision=precision, alpha=2, beta=3),
            Implementation(f"variant{i}", (), partial(prepare_tiling, *variant)),
        )
        for precision, k in k_by_precision.items()
        for i, variant in enumerate(product(tilings, (False, True) if precision == HGEMM else (False,)))
    ]
    assert_cases_pass(cases)
