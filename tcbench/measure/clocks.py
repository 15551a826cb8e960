"""The two sources of device time. Each delimits the samples since `reset`, and returns their durations."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import cupy
from cuda.bindings import driver

from tcbench.cuda.driver import check_status
from tcbench.cuda.kernel import Kernel

if TYPE_CHECKING:
    from tcbench.measure.cupti import Activity, Recorder

BLOCKING_KERNEL = Kernel("harness/timing.cu", "tcbench_sample_block")
_BEGIN_MARK = Kernel("harness/timing.cu", "tcbench_sample_begin")
_END_MARK = Kernel("harness/timing.cu", "tcbench_sample_end")


class DeviceSample(NamedTuple):
    seconds: float
    active_seconds: float | None = None  # in which any of the call's work ran
    launches: int | None = None  # kernels, copies and memsets


class EventClock:
    """Events before and after the work of all streams. They read about 3 µs long."""

    name: Literal["cupti", "events"] = "events"

    def __init__(self) -> None:
        self._events: list[Any] = []
        self._context = check_status(*driver.cuCtxGetCurrent())
        self._all_streams_done = cupy.cuda.Event(disable_timing=True)

    def reset(self) -> None:
        self._events.clear()

    def begin_sample(self) -> None:
        pass

    end_sample = begin_sample

    def before_call(self) -> None:
        start = cupy.cuda.get_current_stream().record()
        check_status(*driver.cuCtxWaitEvent(self._context, start.ptr))  # or a side stream would start earlier
        self._events.append(start)

    def after_call(self) -> None:
        stream = cupy.cuda.get_current_stream()
        check_status(*driver.cuCtxRecordEvent(self._context, self._all_streams_done.ptr))
        stream.wait_event(self._all_streams_done)
        self._events.append(stream.record())

    def read_samples(self) -> list[DeviceSample]:
        pairs = zip(self._events[::2], self._events[1::2], strict=True)
        return [DeviceSample(cupy.cuda.get_elapsed_time(start, end) * 1e-3) for start, end in pairs]


@cache
def _get_recorder() -> "Recorder":
    from tcbench.measure.cupti import Recorder

    return Recorder()


class CuptiClock:
    """From the start of a call's first device activity to the end of its last, on any stream or thread.

    Marker kernels on the harness's own `stream` delimit a sample, in the order of CUPTI's correlation ids.
    """

    name: Literal["cupti", "events"] = "cupti"

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def reset(self) -> None:
        cupy.cuda.runtime.deviceSynchronize()
        _get_recorder().start()

    def begin_sample(self) -> None:
        with self._stream:
            _BEGIN_MARK.launch(1)

    def end_sample(self) -> None:
        with self._stream:
            _END_MARK.launch(1)

    def before_call(self) -> None:
        pass

    after_call = before_call

    def read_samples(self) -> list[DeviceSample]:
        begin_mark, end_mark = _BEGIN_MARK.entry.encode(), _END_MARK.entry.encode()
        cupy.cuda.runtime.deviceSynchronize()
        activities = sorted(_get_recorder().stop())
        # The first marker precedes every call, so it is the harness's even if a call's kernel has its name.
        own_stream = next((each.stream_id for each in activities if each.kernel == begin_mark), None)
        samples = []
        current: list[Activity] = []
        for activity in activities:
            if activity.stream_id != own_stream:
                current.append(activity)
            elif activity.kernel == begin_mark:
                current = []
            elif activity.kernel == end_mark:
                samples.append(_measure_sample(current))
        return samples


def _measure_sample(activities: Sequence["Activity"]) -> DeviceSample:
    blocking_name = BLOCKING_KERNEL.entry.encode()
    blocking_kernel = next((each for each in activities if each.kernel == blocking_name), None)
    intervals = sorted((each.start_ns, each.end_ns) for each in activities if each is not blocking_kernel)
    if not intervals:
        raise RuntimeError("the call did no work on the GPU")
    if not all(start and end for start, end in intervals):
        raise RuntimeError("CUPTI could not collect a timestamp")
    active_ns = last_end = 0
    for start, end in intervals:
        active_ns += max(0, end - max(start, last_end))
        last_end = max(last_end, end)
    return DeviceSample((last_end - intervals[0][0]) * 1e-9, active_ns * 1e-9, len(intervals))
