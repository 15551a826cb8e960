import ml_dtypes
import numpy as np
import pytest

import tcbench
from tests.support.device_arrays import copy_to_gpu, copy_to_host

pytestmark = pytest.mark.gpu


@pytest.fixture
def cp():
    import cupy

    return cupy


def generate_integers(*shape, dtype=np.float16):
    """The magnitudes are small enough for every product in this file to be exact."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "options", "expected_dtype"),
    [
        (np.float16, {}, np.float16),
        (np.float16, {"out_dtype": np.float32}, np.float32),
        (np.float16, {"precision": "fp16_acc"}, np.float16),
        (ml_dtypes.bfloat16, {}, ml_dtypes.bfloat16),
        (ml_dtypes.bfloat16, {"out_dtype": "float32"}, np.float32),
        (ml_dtypes.float8_e4m3fn, {}, ml_dtypes.bfloat16),
        (ml_dtypes.float8_e4m3fn, {"out_dtype": np.float16}, np.float16),
        (ml_dtypes.float8_e4m3fn, {"out_dtype": np.float32}, np.float32),
        (np.int8, {}, np.int32),
        (np.float32, {}, np.float32),
        (np.float32, {"precision": "tf32"}, np.float32),
        (np.float64, {}, np.float64),
    ],
)
def test_supported_dtypes_give_exact_results(cp, dtype, options, expected_dtype):
    a, b = generate_integers(70, 50, dtype=dtype), generate_integers(50, 88, dtype=dtype)
    c = tcbench.matmul(copy_to_gpu(cp, a), copy_to_gpu(cp, b), **options)
    assert (type(c), c.dtype) == (cp.ndarray, expected_dtype)
    np.testing.assert_array_equal(copy_to_host(c), a.astype(np.float64) @ b.astype(np.float64))


def test_float32_has_full_accuracy_unless_tf32_is_requested(cp):
    a, b = np.random.default_rng(0).standard_normal((2, 512, 512), np.float32)
    exact = a.astype(np.float64) @ b

    def compute_error(**options):
        c = tcbench.matmul(cp.asarray(a), cp.asarray(b), **options).get()
        return np.linalg.norm(c - exact) / np.linalg.norm(exact)

    assert compute_error() < 1e-6 < 1e-4 < compute_error(precision="tf32") < 1e-3


VIEWS = {
    "strided": lambda x: (x[0, 0, ::2, ::3], x[0, 1, ::3, 1::2]),
    "reversed": lambda x: (x[0, 0, ::-1], x[0, 1, :, ::-1]),
    "misaligned start": lambda x: (x[0, 0, 1:, 1:], x[0, 1, 1:, 3:]),
    "ragged end": lambda x: (x[0, 0, :37, :43], x[0, 1, :43, :29]),
    "vector, matrix": lambda x: (x[0, 0, 0], x[0, 1]),
    "batch, vector": lambda x: (x[0], x[1, 0, :, 5]),
    "vector, vector": lambda x: (x[0, 0, 0], x[0, 0, 1]),
    "broadcast b": lambda x: (x, x[0, 0].T),
    "broadcast a and b": lambda x: (x[:, :1], x[:1]),
    "reversed batch": lambda x: (x[0, ::-1], x[1]),
    "m = 0": lambda x: (x[0, 0, :0], x[0, 1]),
    "k = 0": lambda x: (x[0, 0, :, :0], x[0, 1, :0]),
    "empty batch": lambda x: (x[:0], x[0, 0]),
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("views", VIEWS)
def test_shapes_and_strides_follow_numpy(cp, views, dtype):
    host = generate_integers(2, 3, 96, 96, dtype=dtype)
    c = tcbench.matmul(*VIEWS[views](cp.asarray(host)))
    np.testing.assert_array_equal(c.get(), np.matmul(*VIEWS[views](host)), strict=True)


@pytest.mark.parametrize("view", [lambda x: x[:64, :64], lambda x: x[:64, 1:65].T, lambda x: x[::2, ::-2]])
def test_alpha_and_beta_update_strided_out(cp, view):
    a, b, base_array = generate_integers(64, 40), generate_integers(40, 64), generate_integers(128, 128)
    out = cp.asarray(base_array)
    tcbench.matmul(cp.asarray(a), cp.asarray(b), view(out), alpha=2, beta=-3)
    view(base_array)[...] = 2 * a @ b - 3 * view(base_array)
    np.testing.assert_array_equal(out.get(), base_array)


def test_beta_0_never_reads_out(cp):
    a, out = cp.ones((64, 64), np.float16), cp.full((64, 64), np.nan, np.float16)
    assert tcbench.matmul(a, a, out) is out
    assert (out == 64).all()


def test_device_and_host_scales_multiply_the_result(cp):
    a = copy_to_gpu(cp, np.ones((32, 32), ml_dtypes.float8_e4m3fn))
    c = tcbench.matmul(a, a.T, scale_a=cp.asarray(0.5, np.float32), scale_b=3.0)
    assert (copy_to_host(c) == 48).all()


def test_numpy_scalars_are_accepted_as_alpha_and_beta(cp):
    a = cp.ones((8, 8), np.float16)
    assert (tcbench.matmul(a, a, a.copy(), alpha=np.float32(0.5), beta=np.int64(3)) == 7).all()


@pytest.mark.parametrize(("max_k", "alpha"), [(131_071, 1), (1023, -128)])
def test_int8_is_exact_up_to_the_k_that_could_overflow(cp, max_k, alpha):
    a = cp.full((16, max_k + 1), -128, np.int8)
    c = tcbench.matmul(a[:, :max_k], a[:, :max_k].T, alpha=alpha)
    np.testing.assert_array_equal(c.get(), alpha * max_k * 128**2)
    with pytest.raises(ValueError, match="can overflow int32"):
        tcbench.matmul(a, a.T, alpha=alpha)


def test_invalid_arguments_raise_descriptive_errors(cp):
    x = cp.ones((8, 8), np.float16)
    for error, message, arguments, options in [
        (TypeError, "b must be an array on a CUDA device", (x, x.get()), {}),
        (TypeError, "the same dtype", (x, x.astype(np.float32)), {}),
        (TypeError, "a has dtype int64", (x.astype(int), x.astype(int)), {}),
        (TypeError, "float16 or float32 for float16 inputs, got float64", (x, x, x.astype(float)), {}),
        (TypeError, "alpha must be a real number", (x, x), {"alpha": cp.asarray(2.0)}),
        (ValueError, "inner dimensions", (x, x[:4]), {}),
        (ValueError, "out must have shape", (x, x, x[:4].copy()), {}),
        (ValueError, "out must not overlap b", (x.copy(), x, x), {}),
        (ValueError, "out must be given", (x, x), {"beta": 1}),
        (ValueError, "precision must be", (x, x), {"precision": "tf32"}),
        (ValueError, "must be 32-bit integers", (x.astype(np.int8), x.astype(np.int8)), {"alpha": 0.5}),
    ]:
        with pytest.raises(error, match=message):
            tcbench.matmul(*arguments, **options)


@pytest.mark.parametrize("k", [64, 67])
def test_offsets_may_exceed_int32(cp, k):
    row_count = 2**31 // 64 + 100
    a = cp.zeros((row_count, k), np.float16)
    a[-200:] = cp.asarray(tail := generate_integers(200, k))
    c = tcbench.matmul(a, cp.asarray(b := generate_integers(k, k)))
    np.testing.assert_array_equal(c[-200:].get(), tail @ b)
    assert not c[:1000].any()


def test_concurrent_streams_give_bitwise_identical_results(cp):
    rng = cp.random.default_rng(0)
    pairs = [rng.standard_normal((2, 1023, 1023), np.float32).astype(np.float16) for _ in range(2)]
    sequential_results = [tcbench.matmul(*pair) for pair in pairs]
    cp.cuda.runtime.deviceSynchronize()
    streams, results = [cp.cuda.Stream(non_blocking=True) for _ in pairs], []
    for index in [0, 1] * 20:
        with streams[index]:
            results.append((index, tcbench.matmul(*pairs[index])))
    cp.cuda.runtime.deviceSynchronize()
    assert all((result == sequential_results[index]).all() for index, result in results)


GRAPH_PROBLEMS = {
    "one kernel": (512, 512, 512, np.float16),
    "with a tail region": (48000, 1024, 1536, np.float16),
    "packed": (333, 411, 515, np.float16),
    "fp32 split": (520, 392, 1000, np.float32),
    "split-K": (64, 96, 9000, np.float64),
}


@pytest.mark.parametrize("name", GRAPH_PROBLEMS)
def test_cuda_graph_replay_does_not_modify_later_allocations(cp, name):
    m, n, k, dtype = GRAPH_PROBLEMS[name]
    a, b, c = (cp.zeros(shape, dtype) for shape in ((m, k), (k, n), (m, n)))
    tcbench.matmul(a, b, out=c)
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        tcbench.matmul(a, b, out=c)
        graph = stream.end_capture()
        later_arrays = [cp.ones(2**16, np.uint8) for _ in range(100)]  # reuses any memory freed to the pool
        stream.synchronize()
    a[...], b[...] = cp.random.default_rng(0).integers(-2, 3, (m, k)), cp.asarray(generate_integers(k, n))
    graph.launch()
    assert c.any()
    assert (c == a @ b).all()
    assert (cp.concatenate(later_arrays) == 1).all()


def test_pytorch_graph_replays_a_call_with_a_workspace():
    torch = pytest.importorskip("torch")
    a, b = (torch.from_numpy(generate_integers(*shape)).cuda().half() for shape in ((333, 515), (515, 411)))
    tcbench.matmul(a, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        c = tcbench.matmul(a, b)
    for _ in range(2):
        a.neg_()
        graph.replay()
        assert torch.equal(c.float(), a.float() @ b.float())


def test_pytorch_tensors_use_the_current_pytorch_stream():
    torch = pytest.importorskip("torch")
    for dtype in (torch.bfloat16, torch.float8_e4m3fn):
        a, b = (
            torch.from_numpy(generate_integers(*shape)).cuda().to(dtype) for shape in ((65, 33), (33, 47))
        )
        tcbench.matmul(a, b)
        with torch.cuda.stream(torch.cuda.Stream()):
            delayed_input = torch.zeros_like(a)
            torch.cuda._sleep(50_000_000)
            delayed_input.copy_(a)
            c = tcbench.matmul(delayed_input, b)
            assert c.dtype == torch.bfloat16
            assert torch.equal(c.float(), a.float() @ b.float())
