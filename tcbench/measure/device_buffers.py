"""A problem's arrays on the GPU, where one launch stages them and another checks them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, override

import cupy
import numpy as np

from tcbench.common.dtypes import Array, DataType
from tcbench.core.problem import Expected, Problem
from tcbench.cuda.convert import convert_array
from tcbench.cuda.device import get_current_gpu
from tcbench.measure.buffers import GUARD_BYTES, Buffers
from tcbench.measure.regions import CHECK, STAGE, Region, RegionTable
from tcbench.measure.signs import StorageMatrix

_WORD = DataType.INT64


class DeviceBuffers(Buffers):
    """A call that takes an operand in host memory gets a mirror of its storage there."""

    xp = cupy

    def __init__(
        self, problem: Problem, arena: Array | None = None, stream: Any = cupy.cuda.Stream.null
    ) -> None:
        self.stream = stream
        with stream:
            super().__init__(problem, arena)
            self.restore()  # `stage` may skip the guard bands and the padding
            self._mirrors: dict[str, Array] = {}
            self._staged_regions = self._build_table(
                [self._get_staged_region(name) for name in self._operands]
            )
            self._constant_regions = self._build_table(list(self._list_constant_regions()))
            self._totals = cupy.empty(len(self._constant_regions.regions) + len(self._written), np.float64)
        self._checked_regions = self._constant_regions
        self._expected: Mapping[str, Expected] | None = None

    @override
    def get_arrays(self, on_host: bool = False) -> dict[str, Array]:
        storage = self.storage | self._get_mirrors(on_host)
        return {
            name: self._view_operand(storage, name, each.data_type.dtype)
            for name, each in self._operands.items()
        }

    @override
    def stage(self, key: int = 0, on_host: bool = False) -> None:
        self._staged_regions.launch(STAGE, key ^ self._key)
        self._key = key
        for name, mirror in self._get_mirrors(on_host).items():
            self.storage[name].get(out=mirror)

    @override
    def arrange_expected(self, expected: Mapping[str, Expected]) -> Mapping[str, Expected]:
        def arrange(name: str, values: Array) -> Array:
            if isinstance(values, float):
                return values
            axes = self._matrices[name].axes
            stored = cupy.ascontiguousarray(
                cupy.broadcast_to(values, self._operands[name].shape).transpose(axes)
            )
            return stored.transpose(np.argsort(axes).tolist())

        return {
            name: replace(
                each, values=arrange(name, each.values), element_bound=arrange(name, each.element_bound)
            )
            for name, each in expected.items()
        }

    @override
    def capture(self, on_host: bool, expected: Mapping[str, Expected] | None) -> dict[str, Array] | None:
        mirrors = self._get_mirrors(on_host)
        for name in sorted(
            mirrors, key=lambda name: name not in self._written
        ):  # leaves no time for late writes
            self.storage[name].set(mirrors[name])
        if expected is not self._expected:
            self._expected, self._checked_regions = expected, self._constant_regions
            if expected:
                outputs = [self._get_values_region(name, expected[name]) for name in self._written]
                self._checked_regions = self._build_table([*outputs, *self._constant_regions.regions])
        self._totals.data.memset_async(0, self._totals.nbytes)
        self._checked_regions.launch(CHECK, self._key, self._totals)
        return None if expected else self.read_outputs()

    @override
    def read_verdict(self) -> bool:
        totals = zip(self._checked_regions.regions, self._totals.get().tolist(), strict=False)
        return all(
            total**0.5 <= (region.expected.norm_bound if region.expected else 0) for region, total in totals
        )

    @override
    def _get_host_storage(self) -> dict[str, Array]:
        return self._get_mirrors(on_host=True)

    def _get_mirrors(self, on_host: bool) -> dict[str, Array]:
        names = [name for name, operand in self._operands.items() if on_host or operand.host_memory]
        for name in names:
            if name not in self._mirrors:
                size = self.storage[name].size
                if self._operands[name].host_memory == "pinned":
                    self._mirrors[name] = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)
                else:
                    self._mirrors[name] = np.empty(size, np.uint8)
        return {name: self._mirrors[name] for name in names}

    def _build_table(self, regions: list[Region]) -> RegionTable:
        return RegionTable(regions, cupy, get_current_gpu().sm_count)

    def _get_staged_region(self, name: str) -> Region:
        is_signed = self._operands[name].role != "output" and self._matrices[name].has_terms
        return self._get_values_region(name) if is_signed else self._get_storage_region(name)

    def _list_constant_regions(self) -> Iterator[Region]:
        """All that a call must leave unchanged."""
        for name, operand in self._operands.items():
            if operand.role == "input":
                yield self._get_storage_region(name)
                continue
            data_type, matrix = operand.data_type, self._matrices[name]
            start, end = (GUARD_BYTES // data_type.size + index for index in (operand.offset, operand.span))
            yield self._get_range_region(name, data_type, 0, start)
            yield self._get_range_region(name, data_type, end, self.storage[name].size // data_type.size)
            if padding := matrix.row_stride - matrix.columns:
                gaps = StorageMatrix((), matrix.rows - 1, padding, matrix.row_stride)
                yield self._get_region(name, data_type, start + matrix.columns, gaps)

    def _get_values_region(self, name: str, expected: Expected | None = None) -> Region:
        data_type = self._operands[name].data_type
        start = GUARD_BYTES // data_type.size + self._operands[name].offset
        return self._get_region(name, data_type, start, self._matrices[name])._replace(expected=expected)

    def _get_storage_region(self, name: str) -> Region:
        return self._get_range_region(name, _WORD, 0, self.storage[name].size // _WORD.size)

    def _get_range_region(self, name: str, data_type: DataType, start: int, end: int) -> Region:
        return self._get_region(name, data_type, start, StorageMatrix((), 1, end - start, end - start))

    def _get_region(self, name: str, data_type: DataType, start: int, matrix: StorageMatrix) -> Region:
        offset = start * data_type.size
        return Region(
            self.storage[name].data.ptr + offset, self._snapshot[name].data.ptr + offset, data_type, matrix
        )

    @override
    def _convert_array(self, values: Array, source: DataType, target: DataType) -> Array:
        values = cupy.ascontiguousarray(values)
        return values if source is target else convert_array(values, source, target)
