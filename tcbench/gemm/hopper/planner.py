"""Plans the launches of a GEMM on Hopper: packing or FP32 splitting, the GEMM, and the split-K reduction."""

from functools import lru_cache, partial
from itertools import starmap
from operator import itemgetter

from tcbench.cuda.device import Gpu
from tcbench.cuda.plan import Plan
from tcbench.gemm.hopper.candidates import Candidate, list_candidates, list_single_pass_candidates
from tcbench.gemm.hopper.cost_model import Costs, estimate_total_time_us
from tcbench.gemm.hopper.fp32_split import plan_split_fp32
from tcbench.gemm.hopper.launch import plan_aligned_gemm
from tcbench.gemm.hopper.tail import enumerate_tail_splits, plan_tail_split
from tcbench.gemm.hopper.tiling import Tiling
from tcbench.gemm.layout import Binding, GemmLayout
from tcbench.gemm.packing import compute_packing, plan_with_packing
from tcbench.gemm.precisions import SGEMM
from tcbench.gemm.split_k import plan_split_k
from tcbench.gemm.transpose import plan_oriented

_MAX_CANDIDATES_TO_SPLIT, _MAX_TAIL_SPLITS = 40, 4

type Choice = tuple[Candidate, ...]  # for all of C, or for the main region and the tail region


def plan_hopper_gemm(layout: GemmLayout, gpu: Gpu) -> Plan[Binding]:
    return plan_choice(_select_fastest_choice(layout, gpu), layout, gpu)


@lru_cache(maxsize=1024)
def _select_fastest_choice(layout: GemmLayout, gpu: Gpu) -> Choice:
    return rank_choices(layout, gpu)[0]


def rank_choices(layout: GemmLayout, gpu: Gpu) -> list[Choice]:
    """Returns every tiling of all of C and the best tail splits, in ascending order of estimated time."""

    def estimate_choice(*regions: Candidate) -> tuple[float, Choice]:
        return estimate_total_time_us(regions, gpu), regions

    def estimate_lower_bound(main: Candidate, tail: GemmLayout) -> tuple[float, Candidate, GemmLayout]:
        """Assumes that the tail region reaches the main region's throughput."""
        main_fraction = main.aligned_layout.m * main.aligned_layout.n / (layout.m * layout.n)
        return estimate_choice(main)[0] / main_fraction + Costs.tail_region, main, tail

    get_time = itemgetter(0)
    choices = sorted(map(estimate_choice, list_candidates(compute_aligned_layout(layout), gpu)), key=get_time)
    if layout.batch == 1 and layout.precision != SGEMM:
        best_candidates = (candidate for _, (candidate,) in choices[:_MAX_CANDIDATES_TO_SPLIT])
        splits = sorted(
            starmap(estimate_lower_bound, enumerate_tail_splits(best_candidates, gpu)), key=get_time
        )
        for lower_bound, main, tail in splits[:_MAX_TAIL_SPLITS]:
            if lower_bound < choices[0][0]:
                _, (best_tail,) = min(
                    map(estimate_choice, list_single_pass_candidates(tail, gpu)), key=get_time
                )
                choices.append(estimate_choice(main, best_tail))
    return [choice for _, choice in sorted(choices, key=get_time)]


def compute_aligned_layout(layout: GemmLayout) -> GemmLayout:
    return compute_packing(layout, _is_k_major_required(layout)).layout


def plan_choice(choice: Choice, layout: GemmLayout, gpu: Gpu) -> Plan[Binding]:
    if len(choice) == 1:
        return plan_oriented(
            partial(_plan_tiling, tiling=choice[0].tiling), choice[0].is_transposed, layout, gpu
        )
    planner = partial(plan_tail_split, main=choice[0], tail=choice[1])
    return plan_with_packing(layout, gpu, planner, k_major_only=_is_k_major_required(layout))


def _is_k_major_required(layout: GemmLayout) -> bool:
    return layout.precision.input.size != 2


def _plan_tiling(layout: GemmLayout, gpu: Gpu, tiling: Tiling) -> Plan[Binding]:
    if tiling.k_splits > 1 and not layout.is_split_k:
        return plan_split_k(partial(_plan_tiling, tiling=tiling), tiling.k_splits, layout, gpu)
    if layout.precision == SGEMM:
        return plan_split_fp32(layout, gpu, tiling)
    return plan_with_packing(
        layout, gpu, partial(plan_aligned_gemm, tiling=tiling), k_major_only=_is_k_major_required(layout)
    )
