"""The cuDNN implementation of each layer."""

import ctypes
from dataclasses import replace
from typing import Any

from tcbench.core.implementation import Arrays, Call, Prepared
from tcbench.core.problem import has_any
from tcbench.families.layers import activation, batch_norm, pooling, softmax
from tcbench.families.layers.dropout import Dropout
from tcbench.families.layers.lrn import Lrn
from tcbench.families.layers.problem import Layer
from tcbench.vendor import cudnn

_PROPAGATE_NAN = 1
_ACROSS_CHANNELS = 0


def _build_tensor_arguments(layer: Layer, arrays: Arrays, *names: str) -> list[Any]:
    """Returns a tensor descriptor and an array for each operand in `names`."""
    return [
        argument
        for name in names
        for argument in (cudnn.create_tensor_descriptor(layer.operands[name]), getattr(arrays, name))
    ]


def _bind_layer_function(function: str, layer: Layer, arrays: Arrays, *options: Any) -> Call:
    """Binds a function with the common signature: handle, `options`, alpha = 1, inputs, beta = 0, output."""
    input_names = ["x"] if layer.is_forward else [name for name in ("y", "dy", "x") if name in layer.operands]
    return cudnn.bind_function(
        function + layer.direction.title(),
        *(cudnn.get_handle(), *options),
        *(cudnn.create_scalar(1), *_build_tensor_arguments(layer, arrays, *input_names)),
        *(cudnn.create_scalar(0), *_build_tensor_arguments(layer, arrays, layer.output_name)),
    )


def prepare_pooling(layer: pooling.Pooling, arrays: Arrays) -> Call:
    options = (pooling.MODES.index(layer.mode), _PROPAGATE_NAN, *layer.window, *layer.padding, *layer.stride)
    return _bind_layer_function("Pooling", layer, arrays, cudnn.Descriptor("Pooling", "Pooling2d", *options))


def prepare_lrn(layer: Lrn, arrays: Arrays) -> Call:
    descriptor = cudnn.Descriptor("LRN", "LRN", layer.size, layer.alpha, layer.beta, layer.k)
    return _bind_layer_function("LRNCrossChannel", layer, arrays, descriptor, _ACROSS_CHANNELS)


def prepare_activation(layer: activation.Activation, arrays: Arrays) -> Call:
    if layer.mode == "identity":  # cuDNN supports this activation only in a fused convolution
        source = _build_tensor_arguments(layer, arrays, layer.input_name)
        target = _build_tensor_arguments(layer, arrays, layer.output_name)
        return cudnn.bind_function(
            "TransformTensor",
            cudnn.get_handle(),
            cudnn.create_scalar(1),
            *source,
            cudnn.create_scalar(0),
            *target,
        )
    options = (activation.MODES.index(layer.mode), _PROPAGATE_NAN, layer.coefficient)
    return _bind_layer_function(
        "Activation", layer, arrays, cudnn.Descriptor("Activation", "Activation", *options)
    )


def prepare_softmax(layer: softmax.Softmax, arrays: Arrays) -> Call:
    options = softmax.ALGORITHMS.index(layer.algorithm), softmax.MODES.index(layer.mode)
    return _bind_layer_function("Softmax", layer, arrays, *options)


def prepare_softmax_candidates(layer: softmax.Softmax, arrays: Arrays) -> Prepared:
    """If H = W = 1, the two modes are equivalent, but cuDNN uses different kernels for them."""
    modes = softmax.MODES if layer.h == layer.w == 1 else (layer.mode,)
    return Prepared({f"{mode} mode": prepare_softmax(replace(layer, mode=mode), arrays) for mode in modes})


def prepare_batch_norm(layer: batch_norm.BatchNorm, arrays: Arrays) -> Call:
    leading_arguments = (
        cudnn.get_handle(),
        batch_norm.MODES.index(layer.mode),
        cudnn.create_scalar(1),
        cudnn.create_scalar(0),
    )
    running, saved = (
        map(vars(arrays).get, names) for names in (batch_norm.RUNNING_STATISTICS, batch_norm.SAVED_STATISTICS)
    )
    trailing_arguments = layer.epsilon, *saved  # null for the statistics that the layer omits
    if layer.is_forward:
        return cudnn.bind_function(
            "BatchNormalizationForwardTraining",
            *(*leading_arguments, *_build_tensor_arguments(layer, arrays, "x", "y", "scale"), arrays.bias),
            *(layer.average_factor, *running, *trailing_arguments),
        )
    return cudnn.bind_function(
        "BatchNormalizationBackward",
        *(
            *leading_arguments,
            cudnn.create_scalar(1),
            cudnn.create_scalar(0),
            *_build_tensor_arguments(layer, arrays, "x", "dy", "dx", "scale"),
        ),
        *(arrays.dscale, arrays.dbias, *trailing_arguments),
    )


def prepare_dropout(layer: Dropout, arrays: Arrays) -> Call:
    import cupy

    handle, tensor = cudnn.get_handle(), cudnn.create_tensor_descriptor(layer.operands[layer.input_name])
    states = cudnn.allocate_workspace(cudnn.query_size("DropoutGetStatesSize", handle))
    mask = cudnn.allocate_workspace(cudnn.query_size("DropoutGetReserveSpaceSize", tensor))
    descriptor = cudnn.Descriptor(
        *("Dropout", "Dropout", handle, ctypes.c_float(layer.probability)),
        *(states, ctypes.c_size_t(states.size), ctypes.c_ulonglong(layer.seed)),
    )

    def bind_pass(function: str, source: Any, target: Any) -> Call:
        tensors = tensor, source, tensor, target
        return cudnn.bind_function(function, handle, descriptor, *tensors, mask, ctypes.c_size_t(mask.size))

    if layer.is_forward:
        return bind_pass("DropoutForward", arrays.x, arrays.y)
    # The mask format is opaque, so the reference cannot verify that both passes use the same mask.
    ones, y, dx = (cupy.ones_like(arrays.dy) for _ in range(3))
    bind_pass("DropoutForward", ones, y)()
    bind_pass("DropoutBackward", ones, dx)()
    if has_any((y == 0) != (dx == 0)):
        raise cudnn.CudnnError("the backward dropout mask differs from the forward mask")
    return bind_pass("DropoutBackward", arrays.dy, arrays.dx)
