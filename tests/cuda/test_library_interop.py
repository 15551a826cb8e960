"""How the library functions treat their callers' tensors, threads, streams and allocators."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import tcbench

pytestmark = pytest.mark.gpu

LONG_SEGMENT = 2**22
# Each function with its input shapes. All but the first need a workspace and several launches.
CALLS = {
    "matmul": (tcbench.matmul, [(256, 128), (128, 256)]),
    "packed_matmul": (tcbench.matmul, [(333, 515), (515, 411)]),
    "segmented_sum": (partial(tcbench.segmented_sum, size=LONG_SEGMENT), [(LONG_SEGMENT,)]),
    "segmented_cumsum": (partial(tcbench.segmented_cumsum, size=LONG_SEGMENT), [(LONG_SEGMENT,)]),
}
WORKSPACE_CALLS = list(CALLS)[1:]


@pytest.fixture
def cp():
    import cupy

    return cupy


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def generate_values(shape):
    """Returns -1, 0 and 1, whose prefix sums are 0 or ±1, so that every result is exact."""
    bits = np.random.default_rng(shape).integers(0, 2, np.prod(shape) + 1)
    return np.diff(bits).reshape(shape).astype(np.float16)


def prepare_call(name, to_device):
    """Returns the function, its inputs on the device, and the expected result."""
    function, shapes = CALLS[name]
    inputs = [generate_values(shape) for shape in shapes]
    first = inputs[0].astype(np.float64)
    if function is tcbench.matmul:
        expected = first @ inputs[1].astype(np.float64)
    else:
        expected = first.sum(keepdims=True) if name == "segmented_sum" else first.cumsum()
    return function, [to_device(values) for values in inputs], expected


def copy_to_tensor(values):
    return sys.modules["torch"].from_numpy(values).cuda()


def copy_to_numpy(array):
    return array.get() if hasattr(array, "get") else array.resolve_neg().cpu().numpy()


def negate_lazily(tensor):
    """Returns a view with the same values as `tensor`, and their negatives in memory."""
    view = sys.modules["torch"]._neg_view(-tensor)
    assert view.is_neg()
    return view


def run_in_new_thread(function):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


def test_imaginary_part_of_a_conjugate_has_its_sign(torch):
    real, imaginary, b = (copy_to_tensor(generate_values((size, 48))).float() for size in (40, 40, 56))
    a = torch.complex(real, imaginary).conj().imag
    assert a.is_neg()
    np.testing.assert_array_equal(
        copy_to_numpy(tcbench.matmul(a, b.T)), -copy_to_numpy(imaginary) @ copy_to_numpy(b).T
    )


@pytest.mark.parametrize("negated", ["a", "b", "c", "ab", "ac", "abc"])
def test_matmul_reads_and_writes_negated_views(torch, negated):
    values = {"a": generate_values((40, 48)), "b": generate_values((48, 56)), "c": generate_values((40, 56))}
    a, b, c = (
        negate_lazily(copy_to_tensor(v)) if name in negated else copy_to_tensor(v)
        for name, v in values.items()
    )
    tcbench.matmul(a, b, out=c, alpha=2, beta=3)
    np.testing.assert_array_equal(copy_to_numpy(c), 2 * values["a"] @ values["b"] + 3 * values["c"])


def test_negated_scale_has_its_sign(torch):
    a = torch.ones((32, 32), device="cuda").to(torch.float8_e4m3fn)
    c = tcbench.matmul(a, a.T, scale_a=negate_lazily(torch.tensor(0.5, device="cuda")))
    np.testing.assert_array_equal(copy_to_numpy(c.float()), 16)


@pytest.mark.parametrize("negated", [{"x"}, {"out"}, {"x", "out"}], ids=lambda names: "+".join(sorted(names)))
@pytest.mark.parametrize(
    ("function", "expected"), [(tcbench.segmented_sum, [3, 7]), (tcbench.segmented_cumsum, [1, 3, 3, 7])]
)
def test_reductions_read_and_write_negated_views(torch, function, expected, negated):
    x = torch.tensor([1, 2, 3, 4], dtype=torch.float16, device="cuda")
    out = torch.zeros_like(function(x, 2))
    x, out = (
        negate_lazily(tensor) if name in negated else tensor for name, tensor in (("x", x), ("out", out))
    )
    assert copy_to_numpy(function(x, 2, out)).tolist() == expected


@pytest.mark.parametrize("name", ["alpha", "beta"])
def test_tensor_scalars_are_rejected_and_unchanged(torch, name):
    a, scalar = torch.ones((8, 8), device="cuda"), torch.tensor(2.0)
    with pytest.raises(TypeError, match=f"{name} must be a real number, got Tensor"):
        tcbench.matmul(a, a, out=torch.zeros_like(a), scale_a=3.0, **{name: scalar})
    assert scalar.item() == 2


@pytest.mark.parametrize("name", CALLS)
def test_backward_detects_an_overwritten_out(torch, name):
    function, inputs, _ = prepare_call(name, copy_to_tensor)
    out = function(*inputs)
    loss = (torch.ones_like(out, requires_grad=True) * out).sum()
    function(*inputs, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("name", CALLS)
def test_calls_work_in_inference_mode(torch, name):
    with torch.inference_mode():
        function, inputs, expected = prepare_call(name, copy_to_tensor)
        np.testing.assert_array_equal(copy_to_numpy(function(*inputs)), expected)


@pytest.mark.parametrize("name", CALLS)
def test_overlapping_out_is_rejected(torch, name):
    function, inputs, _ = prepare_call(name, copy_to_tensor)
    if name == "segmented_sum":
        function = partial(tcbench.segmented_sum, size=16)
    out = function(*inputs)
    views = [out[:1].expand(out.shape)]
    if out.ndim == 2:
        views.append(out.flatten().unfold(0, out.shape[1], 8)[: len(out)])
    for view in views:
        with pytest.raises(ValueError, match=r"out must (not overlap|be contiguous)"):
            function(*inputs, out=view)


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("name", CALLS)
def test_first_call_in_a_thread_succeeds(library, name):
    module = pytest.importorskip(library)
    function, inputs, expected = prepare_call(name, copy_to_tensor if library == "torch" else module.asarray)
    # With the kernels loaded and the workspace pooled, no other CUDA call binds a context to the thread.
    first_result = function(*inputs)
    out = module.zeros_like(first_result)
    run_in_new_thread(lambda: function(*inputs, out=out))
    np.testing.assert_array_equal(copy_to_numpy(out), expected)


def test_cupy_launches_after_a_first_call_in_a_thread(cp):
    function, inputs, expected = prepare_call("matmul", cp.asarray)
    out = cp.negative(function(*inputs))
    run_in_new_thread(lambda: cp.negative(function(*inputs, out=out), out=out))
    np.testing.assert_array_equal(out.get(), -expected)


@pytest.mark.parametrize("name", WORKSPACE_CALLS)
def test_workspace_comes_from_the_inputs_library(cp, torch, name):
    cupy_sizes = []

    def record_allocation(size):
        cupy_sizes.append(size)
        return cp.get_default_memory_pool().malloc(size)

    function, tensors, expected = prepare_call(name, copy_to_tensor)
    out = torch.zeros_like(function(*tensors))
    arrays, cupy_out = (
        [cp.asarray(copy_to_numpy(tensor)) for tensor in tensors],
        cp.asarray(copy_to_numpy(out)),
    )
    allocation_count = torch.cuda.memory_stats()["allocation.all.allocated"]
    with cp.cuda.using_allocator(record_allocation):
        function(*tensors, out=out)
        assert cupy_sizes == []
        assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocation_count
        function(*arrays, out=cupy_out)
        assert cupy_sizes != []
    np.testing.assert_array_equal(copy_to_numpy(out), expected)


@pytest.mark.parametrize("name", WORKSPACE_CALLS)
def test_pytorch_graph_owns_the_workspace(torch, name):
    function, inputs, expected = prepare_call(name, copy_to_tensor)
    function(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function(*inputs)
    later_tensors = [torch.ones(2**power, dtype=torch.uint8, device="cuda") for power in range(9, 22)]
    for sign in (-1, 1):
        inputs[0].neg_()
        graph.replay()
        np.testing.assert_array_equal(copy_to_numpy(result), sign * expected)
    assert torch.cat(later_tensors).eq(1).all()


@pytest.mark.parametrize("name", CALLS)
def test_call_on_tensors_preserves_the_cupy_stream(cp, torch, name):
    function, inputs, expected = prepare_call(name, copy_to_tensor)
    previous_stream = cp.cuda.get_current_stream()
    stream = cp.cuda.Stream(non_blocking=True).use()
    try:
        result = function(*inputs)
        assert cp.cuda.get_current_stream() is stream
    finally:
        previous_stream.use()
    np.testing.assert_array_equal(copy_to_numpy(result), expected)


@pytest.mark.parametrize("name", CALLS)
def test_pushed_context_runs_a_call_and_is_removed(cp, name):
    """Covers, with one GPU, the code path of a call on a device that is not current."""
    from tcbench.cuda.context import push_primary_context

    function, inputs, expected = prepare_call(name, cp.asarray)
    device, context = inputs[0].device.id, cp.cuda.driver.ctxGetCurrent()

    def call_in_pushed_context():
        with push_primary_context(device):
            pushed_context, result = cp.cuda.driver.ctxGetCurrent(), function(*inputs)
        return pushed_context, cp.cuda.driver.ctxGetCurrent(), result

    pushed_context, final_context, result = run_in_new_thread(call_in_pushed_context)
    assert (pushed_context, final_context) == (context, 0)
    np.testing.assert_array_equal(result.get(), expected)


CALLS_ON_SECOND_GPU = """
from concurrent.futures import ThreadPoolExecutor
import cupy, tcbench
from cuda.bindings import driver

cupy.cuda.Device(1).use()
a = cupy.ones((64, 64), "float16")
with ThreadPoolExecutor(1) as executor:  # its thread's current device is 0
    c = executor.submit(tcbench.matmul, a, a).result()
print(c.device.id, int(c[0, 0]), int(driver.cuDevicePrimaryCtxGetState(0)[2]))
"""


def test_call_on_another_device_creates_no_context_on_the_current_one(cp):
    if cp.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    output = subprocess.check_output([sys.executable, "-c", CALLS_ON_SECOND_GPU], text=True)
    assert output.split() == ["1", "64", "0"]


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


@pytest.mark.parametrize("name", CALLS)
def test_jax_arrays_give_jax_results(jax, name):
    function, inputs, expected = prepare_call(name, jax.numpy.asarray)
    result = run_in_new_thread(lambda: function(*inputs))
    assert isinstance(result, jax.Array)
    np.testing.assert_array_equal(np.asarray(result), expected)


@pytest.mark.parametrize("dtype_name", ["float8_e4m3fn", "bfloat16"])
def test_jax_narrow_dtypes_multiply(jax, dtype_name):
    a, b, dtype = generate_values((48, 64)), generate_values((64, 32)), getattr(jax.numpy, dtype_name)
    scale = jax.numpy.asarray(np.float32(0.5)) if dtype_name == "float8_e4m3fn" else 0.5
    c = tcbench.matmul(*(jax.numpy.asarray(values.astype(dtype)) for values in (a, b)), scale_a=scale)
    assert (isinstance(c, jax.Array), c.dtype) == (True, jax.numpy.bfloat16)
    np.testing.assert_array_equal(np.asarray(c).astype(np.float32), 0.5 * a @ b)
