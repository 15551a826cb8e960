"""Reading DLPack capsules, whose layout is the same for host and device arrays."""

import sys

import numpy as np
import pytest

from tcbench.cuda.dlpack import export_array


class UnversionedProducer:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("wrap", [np.asarray, UnversionedProducer])
@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float64, np.complex64, np.bool_])
@pytest.mark.parametrize("index", [np.s_[...], np.s_[1:, ::-2], np.s_[2, 3, ...]])
def test_export_matches_the_array_and_releases_it(wrap, dtype, index):
    array = np.zeros((4, 6), dtype)[index]
    reference_count = sys.getrefcount(array)
    assert export_array(wrap(array), None) == (array.dtype, array.shape, array.strides, array.ctypes.data)
    assert sys.getrefcount(array) == reference_count


@pytest.mark.parametrize("dtype_name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_export_reads_dtypes_that_numpy_lacks(dtype_name):
    torch = pytest.importorskip("torch")
    tensor = torch.empty((4, 6), dtype=getattr(torch, dtype_name)).T
    size = tensor.element_size()
    assert export_array(tensor, None) == (np.dtype(dtype_name), (6, 4), (size, 6 * size), tensor.data_ptr())


def test_unknown_dtype_is_rejected():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="unsupported DLPack dtype: code 11"):
        export_array(torch.empty(4, dtype=torch.float8_e4m3fnuz), None)
