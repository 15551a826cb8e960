"""The INDEX and MASK families. Indices refer to axis 0, and are always in range."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

from tcbench.common.dtypes import Array, ArrayModule, DataType
from tcbench.core.implementation import Allocated
from tcbench.core.problem import Expected, Operand
from tcbench.families.tensor.pointwise import SCALAR
from tcbench.families.tensor.problem import NUMERIC_DTYPES, OperationSpec, TensorProblem
from tcbench.families.tensor.references import generate_permutation, reduce_rows

REPEAT_COUNT = 16
_INDEX_ORDERS = ("random", "sequential")
_DENSITIES = {"half": 1 / 2, "sparse": 1 / 64, "dense": 63 / 64}


@dataclass(frozen=True)
class IndexSpec(OperationSpec):
    reads_by_index: bool = False  # otherwise the indices address the output
    moves_rows: bool = True  # otherwise each element has an index
    accumulates: bool = False


def _take_rows(xp: ArrayModule, a: Array, indices: Array, out: Array) -> None:
    # NumPy's default mode buffers the output to check bounds. CuPy always wraps, and has no `mode` parameter.
    xp.take(a, indices, 0, out, **({"mode": "wrap"} if xp.__name__ == "numpy" else {}))


_INDEX_SPECS = {
    "index_select": IndexSpec(
        _take_rows,
        lambda torch, a, indices, out: torch.index_select(a, 0, indices, out=out),
        _INDEX_ORDERS,
        NUMERIC_DTYPES,
        reads_by_index=True,
    ),
    "index_copy": IndexSpec(
        lambda xp, a, indices, out: out.__setitem__(indices, a),
        lambda torch, a, indices, out: out.index_copy_(0, indices, a),
        _INDEX_ORDERS,
        NUMERIC_DTYPES,
    ),
    "index_add": IndexSpec(
        lambda xp, a, indices, out: xp.add.at(out, indices, a),
        lambda torch, a, indices, out: out.index_add_(0, indices, a),
        (*_INDEX_ORDERS, "repeated"),
        NUMERIC_DTYPES,
        accumulates=True,
    ),
    "gather": IndexSpec(
        lambda xp, a, indices, out: Allocated((out, xp.take_along_axis(a, indices, 0))),
        lambda torch, a, indices, out: torch.gather(a, 0, indices, out=out),
        _INDEX_ORDERS,
        NUMERIC_DTYPES,
        reads_by_index=True,
        moves_rows=False,
    ),
    "scatter": IndexSpec(
        lambda xp, a, indices, out: xp.put_along_axis(out, indices, a, 0),
        lambda torch, a, indices, out: out.scatter_(0, indices, a),
        _INDEX_ORDERS,
        NUMERIC_DTYPES,
        moves_rows=False,
    ),
}


@dataclass(frozen=True)
class Index(TensorProblem[IndexSpec]):
    """Moves every element of `a` to `out`. Each column's `indices` are a permutation, so no writes race.

    With the variant "repeated", `out` has `rows // 16` rows, and each index occurs 16 times.
    """

    FAMILY, TABLE = "INDEX", _INDEX_SPECS

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        if self._repeat_count > 1:
            self.check_argument(
                self.rows % REPEAT_COUNT == 0,
                f"variant 'repeated' requires rows to be a multiple of {REPEAT_COUNT}, got {self.rows}",
            )
            self.check_argument(
                self.dtype != "fp16", "variant 'repeated' would accumulate in fp16; use dtype 'fp32'"
            )

    @property
    def _repeat_count(self) -> int:
        return REPEAT_COUNT if self.variant == "repeated" else 1

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        out_shape = (self.rows // self._repeat_count, self.columns)
        return {
            "a": Operand.contiguous(self.data_type, self.shape),
            "indices": Operand.contiguous(
                DataType.INT64, (self.rows,) if self.spec.moves_rows else self.shape
            ),
            "out": Operand.contiguous(
                self.data_type, out_shape, "updated" if self.spec.accumulates else "output"
            ),
        }

    @property
    @override
    def flops(self) -> int:
        return self.element_count * self.spec.accumulates

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> Mapping[str, Array]:
        is_sequential = self.variant == "sequential"
        indices = xp.arange(float(self.rows)) if is_sequential else generate_permutation(xp, rng, self.rows)
        if not self.spec.moves_rows:  # shift the permutation by a different offset in each column
            shifts = xp.floor(rng.random(self.columns) * (0 if is_sequential else self.rows))
            indices = indices[:, None] + shifts
        values = {
            "a": self.generate_normal(xp, rng, self.shape),
            "indices": indices % (self.rows // self._repeat_count),
        }
        if self.spec.accumulates:
            values["out"] = self.generate_normal(xp, rng, self.operands["out"].shape)
        return values

    @override
    def compute_expected(
        self, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
    ) -> Mapping[str, Expected]:
        a, indices = inputs["a"], inputs["indices"]
        if self.spec.accumulates:
            by_target = a[xp.argsort(indices)].reshape(-1, self._repeat_count, self.columns)
            terms = by_target.transpose(0, 2, 1).reshape(-1, self._repeat_count)
            initial = inputs["out"]
            sums, abs_sums = (
                reduce_rows(xp.add, values).reshape(initial.shape) for values in (terms, xp.abs(terms))
            )
            # Each addition rounds once. For fp64, the reference's roundings double the bound.
            roundoff = self.data_type.roundoff * (1 + (self.data_type is DataType.FP64))
            return {
                "out": Expected(initial + sums, self._repeat_count * roundoff * (abs_sums + xp.abs(initial)))
            }

        # The inverse permutation of the output must equal the input.
        positions = (indices.reshape(self.rows, -1) * self.columns + xp.arange(self.columns)).astype(xp.int64)

        def invert_permutation(outputs: Mapping[str, Array]) -> Array:
            if not self.spec.reads_by_index:
                return outputs["out"].ravel()[positions]
            restored = xp.empty(a.size)
            restored[positions] = outputs["out"]
            return restored.reshape(a.shape)

        return {"out": Expected(a, 0.0, derive=invert_permutation)}


_MASK_SPECS = {
    "masked_fill": OperationSpec(
        lambda xp, a, mask: xp.copyto(a, SCALAR, where=mask),
        lambda torch, a, mask: a.masked_fill_(mask, SCALAR),
        tuple(_DENSITIES),
        NUMERIC_DTYPES,
    ),
    "masked_select": OperationSpec(
        lambda xp, a, mask, out: Allocated((out, a[mask])),
        lambda torch, a, mask, out: torch.masked_select(a, mask, out=out),
        tuple(_DENSITIES),
        NUMERIC_DTYPES,
    ),
}


@dataclass(frozen=True)
class Mask(TensorProblem[OperationSpec]):
    """Fills the `selected_count` elements of `a` where `mask` is true, or compacts them into `out`."""

    FAMILY, TABLE = "MASK", _MASK_SPECS

    @property
    def selected_count(self) -> int:
        return max(1, int(self.element_count * _DENSITIES[self.variant]))

    @property
    def _is_fill(self) -> bool:
        return self.operation == "masked_fill"

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        operands = {
            "a": Operand.contiguous(self.data_type, self.shape, "updated" if self._is_fill else "input"),
            "mask": Operand.contiguous(DataType.BOOL, self.shape),
        }
        if not self._is_fill:
            operands["out"] = Operand.contiguous(self.data_type, (self.selected_count,), "output")
        return operands

    @property
    @override
    def bytes(self) -> int:
        """Excludes unselected elements, which need no read or write."""
        return self.element_count + self.selected_count * self.data_type.size * (1 if self._is_fill else 2)

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> Mapping[str, Array]:
        mask = generate_permutation(xp, rng, self.element_count).reshape(self.shape) < self.selected_count
        return {"a": self.generate_normal(xp, rng, self.shape), "mask": mask.astype(xp.float32)}

    @override
    def compute_expected(
        self, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
    ) -> Mapping[str, Expected]:
        a, mask = inputs["a"], inputs["mask"]
        if self._is_fill:
            return {"a": Expected(a * (1 - mask) + SCALAR * mask, 0.0)}
        selected_first = xp.argsort(xp.arange(float(a.size)) + a.size * (1 - mask.ravel()))
        return {"out": Expected(a.ravel()[selected_first[: self.selected_count]], 0.0)}
