"""Registers the layer implementations. CUDA libraries are loaded only when one is prepared."""

from functools import partial

import numpy as np

from tcbench.core.implementation import Arrays, Call, implements
from tcbench.families.layers import cudnn_calls
from tcbench.families.layers.activation import Activation, Bypass
from tcbench.families.layers.batch_norm import BatchNorm
from tcbench.families.layers.dropout import Dropout
from tcbench.families.layers.lrn import Lrn
from tcbench.families.layers.pooling import Pooling
from tcbench.families.layers.problem import Layer
from tcbench.families.layers.softmax import Softmax

implements(Pooling.family, name="cudnn")(cudnn_calls.prepare_pooling)
implements(Lrn.family, name="cudnn")(cudnn_calls.prepare_lrn)
implements(Activation.family, name="cudnn")(cudnn_calls.prepare_activation)
implements(Softmax.family, name="cudnn")(cudnn_calls.prepare_softmax)
implements(Softmax.family, name="cudnn_best")(cudnn_calls.prepare_softmax_candidates)
implements(BatchNorm.family, name="cudnn")(cudnn_calls.prepare_batch_norm)
implements(Dropout.family, name="cudnn")(cudnn_calls.prepare_dropout)


@implements(Bypass.family, name="memcpy")
def _prepare_memcpy(layer: Bypass, arrays: Arrays) -> Call:
    source, target = getattr(arrays, layer.input_name), getattr(arrays, layer.output_name)
    return partial(target.data.copy_from_device_async, source.data, source.nbytes)


_DETERMINISTIC_LAYERS = (Pooling, Lrn, Activation, Softmax, BatchNorm, Bypass)


@implements(*(layer_class.family for layer_class in _DETERMINISTIC_LAYERS), name="numpy", place="cpu")
def _prepare_numpy(layer: Layer, arrays: Arrays) -> Call:
    """Evaluates the reference formulas in FP32."""

    def run_layer() -> None:
        for name, values in layer.compute_outputs(np, vars(arrays)).items():
            getattr(arrays, name)[...] = values

    return run_layer


@implements(Dropout.family, name="numpy", place="cpu")
def _prepare_numpy_dropout(layer: Dropout, arrays: Arrays) -> Call:
    rng = np.random.default_rng(layer.seed)

    def generate_mask() -> np.typing.NDArray[np.bool]:
        return rng.random(layer.shape, np.float32) >= layer.probability

    forward_mask = generate_mask()

    def run_layer() -> None:
        scaled = layer.compute_outputs(np, vars(arrays))[layer.output_name]
        np.multiply(
            scaled, generate_mask() if layer.is_forward else forward_mask, getattr(arrays, layer.output_name)
        )

    return run_layer
