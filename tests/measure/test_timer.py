"""The timer's accuracy on kernels of known duration."""

import time
from functools import cache
from statistics import median

import numpy as np
import pytest

from tcbench.core.settings import Settings
from tcbench.cuda.kernel import Kernel

pytestmark = pytest.mark.gpu
SPIN = Kernel("harness/spin.cu", "spin")


@cache
def get_timer(name):
    from tcbench.measure.environment import GpuEnvironment

    return GpuEnvironment(Settings(timer=name)).timer


def launch_spin(microseconds):
    SPIN.launch(1, np.uint64(1000 * microseconds))


def measure_microseconds(call, name="cupti"):
    """Beyond the time of a kernel that does not spin."""

    def read(call):
        return 1e6 * median(get_timer(name).time(call, 4).seconds for _ in range(5))

    call()
    return read(call) - read(lambda: launch_spin(0))


@pytest.mark.parametrize("length", [2, 20, 200, 2000])
def test_cupti_timer_measures_kernel_duration(length):
    assert get_timer("cupti").name == "cupti"
    assert measure_microseconds(lambda: launch_spin(length)) == pytest.approx(length, abs=0.3, rel=0.01)


@pytest.mark.parametrize("name", ["cupti", "events"])
def test_work_on_a_side_stream_counts(name):
    import cupy

    def on_side_stream(stream=cupy.cuda.Stream(non_blocking=True)):  # noqa: B008
        with stream:
            launch_spin(200)

    assert measure_microseconds(on_side_stream, name) == pytest.approx(
        200, rel=0.01 if name == "cupti" else 0.05
    )


def test_kernels_with_the_names_of_the_markers_count():
    def launch_markers():
        launch_spin(20)
        end.launch(1)
        begin.launch(1)
        BLOCKING_KERNEL.launch(1, get_timer("cupti")._ticket_address, np.uint64(0), np.uint64(0))
        launch_spin(20)

    from tcbench.measure.clocks import BLOCKING_KERNEL

    begin, end = (Kernel("harness/timing.cu", f"tcbench_sample_{name}") for name in ("begin", "end"))
    launch_markers()
    timing = get_timer("cupti").time(launch_markers, 3)
    assert timing.launches == 5
    assert timing.seconds > 40e-6


def test_active_time_excludes_gaps():
    import cupy

    def pause_between_launches():
        launch_spin(20)
        cupy.cuda.runtime.deviceSynchronize()
        time.sleep(1e-3)
        launch_spin(20)

    timing = get_timer("cupti").time(pause_between_launches, 2)
    assert timing.seconds > 1e-3
    assert timing.active_seconds == pytest.approx(42e-6, abs=2e-6)


def test_pauses_of_the_host_between_launches_do_not_count():
    assert measure_microseconds(
        lambda: (launch_spin(20), time.sleep(300e-6), launch_spin(20))
    ) == pytest.approx(42, abs=3)


@pytest.mark.parametrize(("name", "launches"), [("cupti", 3), ("events", None)])
def test_launches_are_counted(name, launches):
    assert get_timer(name).time(lambda: [launch_spin(1) for _ in range(3)], 2).launches == launches


def test_a_call_that_synchronises_does_not_deadlock():
    import cupy

    assert measure_microseconds(
        lambda: (launch_spin(50), cupy.cuda.runtime.deviceSynchronize())
    ) == pytest.approx(50, abs=1)


def test_copies_and_memsets_count():
    import cupy

    source, target = cupy.ones(2**28, np.uint8), cupy.empty(2**28, np.uint8)
    least = 2**28 / 20e12 * 1e6  # no memory is this fast
    assert measure_microseconds(lambda: target.data.copy_from_device_async(source.data, 2**28)) > least
    assert measure_microseconds(lambda: target.data.memset_async(0, 2**28)) > least


def test_a_call_with_no_gpu_work_gets_no_time():
    with pytest.raises(RuntimeError, match="no work on the GPU"):
        get_timer("cupti").time(lambda: None, 1)


def test_event_timer_measures_kernel_duration():
    assert measure_microseconds(lambda: launch_spin(200), "events") == pytest.approx(200, abs=2)
