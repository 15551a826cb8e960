"""The SORT family. Sorts need not be stable, so outputs are verified by their properties."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.core.implementation import Allocated
from tcbench.core.problem import Expected, Operand
from tcbench.families.tensor.problem import NUMERIC_DTYPES, OperationSpec
from tcbench.families.tensor.references import reduce_rows
from tcbench.families.tensor.slices import AXIS_FIRST_VARIANTS, SlicedProblem

_CPU_PASS_COUNT = 8  # a sort takes about as long as this many passes over its operands


def _run_sort(xp: ArrayModule, a: Array, out: Array, indices: Array, axis: int) -> Allocated:
    order = xp.argsort(a, axis)
    return Allocated((out, xp.take_along_axis(a, order, axis)), (indices, order))


def _run_topk(xp: ArrayModule, a: Array, out: Array, indices: Array, axis: int) -> Allocated:
    start = a.shape[axis] - out.shape[axis]
    order = xp.argpartition(a, start, axis)
    top_indices = order[:, start:] if axis else order[start:]
    return Allocated((out, xp.take_along_axis(a, top_indices, axis)), (indices, top_indices))


def _run_torch_topk(torch: Any, a: Array, out: Array, indices: Array, axis: int) -> None:
    torch.topk(a, out.shape[axis], axis, sorted=False, out=(out, indices))


_SORTS = {
    "sort": OperationSpec(
        _run_sort,
        lambda torch, a, out, indices, axis: torch.sort(a, axis, out=(out, indices)),
        AXIS_FIRST_VARIANTS,
        NUMERIC_DTYPES,
    ),
    "topk": OperationSpec(_run_topk, _run_torch_topk, AXIS_FIRST_VARIANTS, NUMERIC_DTYPES),
}


@dataclass(frozen=True)
class Sort(SlicedProblem[OperationSpec]):
    """Writes each slice in ascending order, or its `k` largest unordered, to `out` with their `indices`."""

    k: int = 0

    FAMILY, TABLE = "SORT", _SORTS

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.operation == "sort":
            self.check_argument(self.k == 0, f"k must be 0, got {self.k!r}; only topk supports k")
        else:
            is_valid = type(self.k) is int and 1 <= self.k <= self.slice_length
            self.check_argument(
                is_valid, f"k must be an integer from 1 to {self.slice_length}, got {self.k!r}"
            )

    @property
    @override
    def description(self) -> str:
        return super().description + (f"/k:{self.k}" if self.k else "")

    @property
    @override
    def items(self) -> int:
        return self.element_count

    @property
    @override
    def cpu_cost(self) -> float:
        return _CPU_PASS_COUNT * super().cpu_cost

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        out_shape = self.get_resized_shape(self.k or self.slice_length)
        return {
            "a": Operand.contiguous(self.data_type, self.shape),
            "out": Operand.contiguous(self.data_type, out_shape, "output"),
            "indices": Operand.contiguous(DataType.INT64, out_shape, "output"),
        }

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> Mapping[str, Array]:
        return {"a": self.generate_normal(xp, rng, self.shape)}

    @override
    def compute_expected(
        self, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
    ) -> Mapping[str, Expected]:
        keys = self.convert_to_rows(xp, inputs["a"])

        def compute_key_mismatch(outputs: Mapping[str, Array]) -> Array:
            return self.convert_to_rows(xp, outputs["out"]) - self.gather_elements(
                xp, keys, outputs["indices"]
            )

        def make_selection_mask(outputs: Mapping[str, Array]) -> Array:
            is_selected = xp.zeros(keys.shape)
            xp.put_along_axis(
                is_selected, self.convert_to_rows(xp, outputs["indices"]).astype(xp.int64), 1.0, 1
            )
            return is_selected

        def count_distinct_indices(outputs: Mapping[str, Array]) -> Array:
            return reduce_rows(xp.add, make_selection_mask(outputs))

        def compute_descents(outputs: Mapping[str, Array]) -> Array:
            values = self.convert_to_rows(xp, outputs["out"])
            return xp.maximum(values[:, :-1] - values[:, 1:], 0.0)

        def compute_unselected_excess(outputs: Mapping[str, Array]) -> Array:
            min_selected = reduce_rows(xp.minimum, self.convert_to_rows(xp, outputs["out"]))
            return xp.maximum(keys - min_selected, 0.0) * (1 - make_selection_mask(outputs))

        # The first check rejects out-of-range indices before the others use them.
        return {
            "out": Expected(0.0, 0.0, derive=compute_key_mismatch),
            "indices": Expected(float(self.k or self.slice_length), 0.0, derive=count_distinct_indices),
            "the order": Expected(0.0, 0.0, derive=compute_unselected_excess if self.k else compute_descents),
        }
