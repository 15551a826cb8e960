"""cuDNN's candidates for a convolution: its named algorithms and its backend engines."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tcbench.common.dtypes import Array, DataType
from tcbench.common.errors import Unsupported
from tcbench.core.implementation import Arrays, Call
from tcbench.families.convolution.algorithms import ALGORITHMS
from tcbench.families.convolution.problem import Convolution
from tcbench.vendor import cudnn
from tcbench.vendor import cudnn_graph as backend
from tcbench.vendor.cudnn_graph import (
    Attribute,
    AttributeType,
    BackendDescriptor,
    DescriptorType,
    Heuristic,
    NumericalNote,
)

_FP32 = cudnn.DATA_TYPES[DataType.FP32]
_FILTER_FORMATS = {"NCHW": 0, "NHWC": 1}
# CUDNN_DEFAULT_MATH allows TF32, and only CUDNN_FMA_MATH disables it.
_MATH_TYPES = {"tf32": 0, "fp16": 1, "bf16": 1, "fp32": 3}


class _Direction(NamedTuple):
    function: str
    inputs: tuple[str, str]  # in parameter order
    descriptor_type: DescriptorType
    attribute_prefix: str


_DIRECTIONS = {
    "forward": _Direction("Forward", ("x", "w"), DescriptorType.CONVOLUTION_FORWARD, "FORWARD"),
    "data_gradient": _Direction(
        "BackwardData", ("w", "dy"), DescriptorType.CONVOLUTION_BACKWARD_DATA, "BWD_DATA"
    ),
    "weight_gradient": _Direction(
        "BackwardFilter", ("x", "dy"), DescriptorType.CONVOLUTION_BACKWARD_FILTER, "BWD_FILTER"
    ),
}


class Candidate(NamedTuple):
    name: str
    workspace_bytes: int
    bind: Callable[[Array], Call]  # takes the workspace

    @property
    def label(self) -> str:
        return f"{self.name}, workspace {self.workspace_bytes} bytes"


def create_algorithm_candidate(problem: Convolution, arrays: Arrays, name: str) -> Candidate:
    direction, algorithm_index = _DIRECTIONS[problem.direction], ALGORITHMS[problem.direction].index(name)
    first, second, output = (
        _create_descriptor(problem, operand_name) for operand_name in (*direction.inputs, problem.output_name)
    )
    convolution = cudnn.Descriptor(
        *("Convolution", "Convolution2d", *problem.padding, *problem.stride, *problem.dilation),
        *(_get_convolution_mode(problem), _FP32),
    )
    cudnn.call_function("SetConvolutionGroupCount", convolution, problem.groups)
    cudnn.call_function("SetConvolutionMathType", convolution, _MATH_TYPES[problem.precision])
    workspace_bytes = cudnn.query_size(
        f"GetConvolution{direction.function}WorkspaceSize",
        *(cudnn.get_handle(), first, second, convolution, output, algorithm_index),
    )

    def bind(workspace: Array) -> Call:
        return cudnn.bind_function(
            *(f"Convolution{direction.function}", cudnn.get_handle(), cudnn.create_scalar(1)),
            *(first, getattr(arrays, direction.inputs[0]), second, getattr(arrays, direction.inputs[1])),
            *(convolution, algorithm_index, workspace, ctypes.c_size_t(workspace_bytes)),
            *(cudnn.create_scalar(0), output, getattr(arrays, problem.output_name)),
        )

    return Candidate(name.removeprefix("cudnn_"), workspace_bytes, bind)


def _create_descriptor(problem: Convolution, name: str) -> cudnn.Descriptor:
    operand = problem.operands[name]
    if name not in ("w", "dw"):
        return cudnn.create_tensor_descriptor(operand)
    data_type = cudnn.DATA_TYPES[operand.data_type]
    return cudnn.Descriptor("Filter", "Filter4d", data_type, _FILTER_FORMATS[problem.layout], *operand.shape)


def _get_convolution_mode(problem: Convolution) -> int:
    return 0 if problem.flipped else 1  # CUDNN_CONVOLUTION, CUDNN_CROSS_CORRELATION


class EngineSearch:
    def __init__(self, problem: Convolution, arrays: Arrays) -> None:
        self._arrays = [getattr(arrays, name) for name in problem.operands]
        self._graph = backend.create_graph(_create_operation(problem, arrays))
        self._excluded_notes = {NumericalNote.DOWN_CONVERT_INPUTS}
        if problem.precision == "fp32":
            self._excluded_notes.add(NumericalNote.TENSOR_CORE)  # implies TF32 for FP32 data
        self._candidates: dict[str, Candidate | None] = {}

    def iterate_candidates(self, heuristic: Heuristic) -> Iterator[Candidate]:
        """Yields the engines that preserve the problem's precision, in rank order. Builds plans lazily."""
        with suppress(Unsupported):
            for config in backend.query_engine_configs(self._graph, heuristic):
                if self._excluded_notes.isdisjoint(config.notes) and (
                    candidate := self._get_candidate(config)
                ):
                    yield candidate

    def _get_candidate(self, config: backend.EngineConfig) -> Candidate | None:
        if config.name not in self._candidates:
            self._candidates[config.name] = None
            with suppress(Unsupported):  # heuristics also return engines that do not support the problem
                plan = backend.ExecutionPlan(config)
                self._candidates[config.name] = Candidate(
                    config.name, plan.workspace_bytes, partial(plan.bind, self._arrays)
                )
        return self._candidates[config.name]


def _create_operation(problem: Convolution, arrays: Arrays) -> BackendDescriptor:
    """cuDNN infers the group count from the filter shape."""
    convolution = (
        BackendDescriptor(DescriptorType.CONVOLUTION)
        .set_attribute(Attribute.CONVOLUTION_COMP_TYPE, AttributeType.DATA_TYPE, _FP32)
        .set_attribute(
            Attribute.CONVOLUTION_CONV_MODE, AttributeType.CONVOLUTION_MODE, _get_convolution_mode(problem)
        )
        .set_attribute(Attribute.CONVOLUTION_SPATIAL_DIMS, AttributeType.INT64, 2)
        .set_attribute(Attribute.CONVOLUTION_PRE_PADDINGS, AttributeType.INT64, *problem.padding)
        .set_attribute(Attribute.CONVOLUTION_POST_PADDINGS, AttributeType.INT64, *problem.padding)
        .set_attribute(Attribute.CONVOLUTION_DILATIONS, AttributeType.INT64, *problem.dilation)
        .set_attribute(Attribute.CONVOLUTION_FILTER_STRIDES, AttributeType.INT64, *problem.stride)
        .finalize()
    )
    direction = _DIRECTIONS[problem.direction]

    def get_attribute(name: str) -> Attribute:
        return Attribute[f"OPERATION_CONVOLUTION_{direction.attribute_prefix}_{name.upper()}"]

    operation = BackendDescriptor(direction.descriptor_type).set_attribute(
        get_attribute("conv_desc"), AttributeType.DESCRIPTOR, convolution
    )
    for uid, (name, operand) in enumerate(problem.operands.items(), 1):
        tensor = backend.create_tensor(uid, operand, getattr(arrays, name))
        operation.set_attribute(get_attribute(name), AttributeType.DESCRIPTOR, tensor)
    return (
        operation.set_attribute(get_attribute("alpha"), AttributeType.FLOAT, 1)
        .set_attribute(get_attribute("beta"), AttributeType.FLOAT, 0)
        .finalize()
    )
