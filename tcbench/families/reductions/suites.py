"""The default sweep and the named suites of the REDUCTION and PREFIXSUM families."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from tcbench.core.family import SizeSampler
from tcbench.families.reductions.problem import PrefixSum, Reduction, SegmentedProblem

_UNSEGMENTED = 0


@dataclass(frozen=True)
class SegmentSweep:
    """Every combination in which the segment length does not exceed the element count."""

    element_counts: Sequence[int]
    segment_lengths: Sequence[int]
    problem_classes: Sequence[type[SegmentedProblem]] = (Reduction, PrefixSum)
    precision: str = "fp16"

    def __iter__(self) -> Iterator[SegmentedProblem]:
        for problem_class, element_count, segment_length in product(
            self.problem_classes, self.element_counts, self.segment_lengths
        ):
            if segment_length <= element_count:
                yield problem_class(element_count, segment_length, self.precision)


def _list_powers_of_two(exponents: Iterable[int]) -> list[int]:
    return [2**exponent for exponent in exponents]


_SEGMENT_LENGTHS = [*_list_powers_of_two((4, 6, 8, 10, 12, 16, 20, 24)), _UNSEGMENTED]
_TCU_SCOPE_ELEMENT_COUNTS = _list_powers_of_two(range(12, 31))

DEFAULT_SWEEPS = (
    SegmentSweep([2**24], [16, 256, 1000, 4096, _UNSEGMENTED]),
    SegmentSweep([2**24], [1000], precision="bf16"),
)

SUITES = {
    "sums": SegmentSweep([2**28], _SEGMENT_LENGTHS, [Reduction]),
    "scans": SegmentSweep([2**28], _SEGMENT_LENGTHS, [PrefixSum]),
    "odd_segments": SegmentSweep([2**28], [3, 24, 100, 1000, 50257]),
    "small_arrays": SegmentSweep(_list_powers_of_two(range(12, 21, 2)), [16, 1024, _UNSEGMENTED]),
    "bf16_segments": SegmentSweep([2**28], _SEGMENT_LENGTHS, precision="bf16"),
    "tcu_scope_full": SegmentSweep(_TCU_SCOPE_ELEMENT_COUNTS, [_UNSEGMENTED]),
    "tcu_scope_segmented": SegmentSweep(_TCU_SCOPE_ELEMENT_COUNTS, _list_powers_of_two(range(4, 15))),
    "tcu_scope_tune": SegmentSweep([2**22, 2**30], _list_powers_of_two(range(4, 31))),
}


def generate_wide_problems(sample_size: SizeSampler) -> Iterator[SegmentedProblem]:
    for problem_class in (Reduction, PrefixSum):
        yield problem_class(sample_size(1000, 9000), sample_size(2, 900))
        yield problem_class(sample_size(10**8, 2 * 10**8), sample_size(2, 90_000))
