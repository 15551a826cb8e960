"""`tcbench.segmented_sum` and `tcbench.segmented_cumsum`."""

import ml_dtypes
import numpy as np
import pytest

import tcbench
from tests.support.device_arrays import copy_to_gpu, copy_to_host

pytestmark = pytest.mark.gpu

LENGTHS = [1, 3, 8, 16, 100, 256, 3001, 50257, 2**22]
COUNTS = [70_003, 2**21 + 3]


@pytest.fixture
def cp():
    import cupy

    return cupy


def generate_differences(count, dtype=np.float16):
    """Every contiguous range of these values has a small integer sum, so all results are exact."""
    return np.diff(np.random.default_rng(count).integers(0, 100, count + 1)).astype(dtype)


def check_sum_and_scan(host, x, size, scan_out=None):
    rows = np.pad(host.astype(np.float64), (0, -len(host) % size)).reshape(-1, size)
    with np.errstate(invalid="ignore"):
        expected = rows.cumsum(axis=1)
    sums, scanned = tcbench.segmented_sum(x, size), tcbench.segmented_cumsum(x, size, scan_out)
    assert (sums.dtype, scanned.dtype) == (np.float32, host.dtype)
    np.testing.assert_array_equal(sums.get(), expected[:, -1])
    np.testing.assert_array_equal(copy_to_host(scanned), expected.ravel()[: len(host)])


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("size", LENGTHS)
def test_ragged_and_misaligned_arrays_give_exact_results(cp, size, count):
    host = generate_differences(count)
    x, out = copy_to_gpu(cp, host), cp.full(count + 8, 7, np.float16)
    check_sum_and_scan(host[3:], x[3:], size)
    check_sum_and_scan(host[5:], x[5:], size, out[5:count])
    assert (out[:5] == 7).all()
    assert (out[count:] == 7).all()


@pytest.mark.parametrize(
    ("count", "dtype", "offset"),
    [(COUNTS[0], ml_dtypes.bfloat16, 0), (COUNTS[1], np.float16, 0), (COUNTS[1], np.float16, 3)],
)
@pytest.mark.parametrize("size", LENGTHS)
def test_inf_and_nan_propagate_as_in_numpy(cp, size, count, dtype, offset):
    host = generate_differences(count, dtype)
    host[[5003, 9999, 50256, 60001, 60002]] = [np.inf, np.inf, np.nan, -np.inf, np.inf]
    host[:offset] = np.nan  # outside the view, in its first 16 bytes
    check_sum_and_scan(host[offset:], copy_to_gpu(cp, host)[offset:], size)


@pytest.mark.parametrize("size", [64, 2**21])
def test_partial_sums_may_exceed_the_float16_range(cp, size):
    x = cp.full(size, 32768, np.float16)
    x[size // 2 :] = -32768
    assert tcbench.segmented_sum(x, size).get() == [0]
    assert tcbench.segmented_cumsum(x, size)[-3:].tolist() == [np.inf, 32768, 0]


def test_result_shapes_follow_input_and_size(cp):
    x = cp.ones((3, 4), np.float16)
    assert tcbench.segmented_sum(x, 5).tolist() == [5, 5, 2]
    assert tcbench.segmented_cumsum(x, np.int64(4)).tolist() == [[1, 2, 3, 4]] * 3
    assert tcbench.segmented_sum(x[:0], 4).shape == (0,)
    assert tcbench.segmented_cumsum(x[:0], 4).shape == (0, 4)
    out = cp.empty(1, np.float32)
    assert tcbench.segmented_sum(x, 10**30, out) is out
    assert out.tolist() == [12]


def test_invalid_arguments_raise_descriptive_errors(cp):
    x = cp.ones(8, np.float16)
    for error, message, arguments in [
        (TypeError, "x must be an array on a CUDA device", (x.get(), 2)),
        (TypeError, "must be float16 or bfloat16", (x.astype(np.float32), 2)),
        (TypeError, "size must be an integer", (x, 2.0)),
        (TypeError, "out must have dtype float16, got float32", (x, 2, x.astype(np.float32))),
        (ValueError, "size must be at least 1", (x, 0)),
        (ValueError, "x must be contiguous", (x[::2], 2)),
        (ValueError, "out must be contiguous", (x, 2, x.copy()[::-1])),
        (ValueError, "out must have shape", (x, 2, x[:4].copy())),
        (ValueError, "out must not overlap x", (x, 2, x)),
    ]:
        with pytest.raises(error, match=message):
            tcbench.segmented_cumsum(*arguments)


@pytest.mark.parametrize("size", [16, 1000, 50257, 2**33])
def test_element_count_may_exceed_32_bits(cp, size):
    count, tail = 2**32 + 200_003, generate_differences(100_000)
    if cp.cuda.runtime.memGetInfo()[0] + cp.get_default_memory_pool().free_bytes() < 5 * count:
        pytest.skip("needs 22 GB of GPU memory")
    x = cp.zeros(count, np.float16)
    x[-len(tail) :] = cp.asarray(tail)
    zeros_in_first_segment = (count - len(tail)) % size if size < count else 0
    padded = np.pad(tail.astype(np.float64), (zeros_in_first_segment, 0))
    expected_segments = [padded[begin : begin + size].cumsum() for begin in range(0, len(padded), size)]
    sums = tcbench.segmented_sum(x, size)[-len(expected_segments) :].get()
    np.testing.assert_array_equal(sums, [segment[-1] for segment in expected_segments])
    scanned = tcbench.segmented_cumsum(x, size)[-len(padded) :].get()
    np.testing.assert_array_equal(scanned, np.concatenate(expected_segments))
    del x
    cp.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("function", ["segmented_sum", "segmented_cumsum"])
def test_concurrent_streams_give_bitwise_identical_results(cp, function):
    rng, function = cp.random.default_rng(0), getattr(tcbench, function)
    inputs = [rng.standard_normal(2**25, np.float32).astype(np.float16) for _ in range(2)]
    sequential_results = [function(x, x.size) for x in inputs]
    cp.cuda.runtime.deviceSynchronize()
    streams, results = [cp.cuda.Stream(non_blocking=True) for _ in inputs], []
    for index in [0, 1] * 10:
        with streams[index]:
            results.append((index, function(inputs[index], 2**25)))
    cp.cuda.runtime.deviceSynchronize()
    assert all((result == sequential_results[index]).all() for index, result in results)


def test_pytorch_tensors_use_the_current_pytorch_stream():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(generate_differences(2**21)).cuda().bfloat16().view(2, -1)
    tcbench.segmented_sum(x, 2**20), tcbench.segmented_cumsum(x, 2**20)  # compiled before the race below
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        delayed_input = torch.zeros_like(x)
        torch.cuda._sleep(50_000_000)
        delayed_input.copy_(x)
        sums, scanned = (
            tcbench.segmented_sum(delayed_input, 2**20),
            tcbench.segmented_cumsum(delayed_input, 2**20),
        )
        assert torch.equal(sums, x.float().sum(1))
        assert torch.equal(scanned, x.float().cumsum(1).bfloat16())
