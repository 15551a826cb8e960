"""CUPTI's records of the kernels, copies and memsets that the GPU has run.

cupti-python builds a NumPy record array for each, which takes longer than a sample. The buffers are therefore
received through ctypes, and parsed with cupti-python's layouts.
"""

import ctypes
import re
import struct
import time
from ctypes import CFUNCTYPE, POINTER, byref, c_size_t, c_uint32, c_void_p
from typing import Any, NamedTuple

from cuda.pathfinder import load_nvidia_dynamic_lib
from cupti import cupti

_BUFFER_BYTES = 256 * 1024
_MAX_CLOCK_OFFSET_NS = 10**9


def _get_newest_layout(record: str) -> Any:
    """Each CUPTI release may add a numbered layout, which keeps the earlier one's fields at their offsets."""
    matches = filter(None, (re.fullmatch(rf"activity_{record}(\d+)_dtype", name) for name in dir(cupti)))
    return getattr(cupti, max(matches, key=lambda match: int(match[1]))[0])


_LAYOUTS = {
    cupti.ActivityKind.CONCURRENT_KERNEL: _get_newest_layout("kernel"),
    cupti.ActivityKind.MEMSET: _get_newest_layout("memset"),
    cupti.ActivityKind.MEMCPY: _get_newest_layout("memcpy"),
    cupti.ActivityKind.MEMCPY2: _get_newest_layout("memcpy_pto_p"),
}
_OnRequest = CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
_OnCompletion = CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)


class Activity(NamedTuple):
    correlation_id: int  # increases with the host's API calls, on any stream
    start_ns: int
    end_ns: int
    stream_id: int
    kernel: bytes  # its name; empty for a copy or a memset


class Recorder:
    """CUPTI retains its callbacks, so the object must live as long as the process.

    It records only from `start` to `stop`, since the overhead of tracing a launch grows with the process's
    age.
    """

    def __init__(self) -> None:
        self._library = ctypes.CDLL(load_nvidia_dynamic_lib("cupti").abs_path)
        self._active_buffers: dict[int, Any] = {}
        self._free_buffers: list[Any] = []
        self._activities: list[Activity] = []
        self._status = 0
        self._is_recording = False
        self._callbacks = _OnRequest(self._provide_buffer), _OnCompletion(self._read_buffer)
        self._clock_offset_ns = _read_clock_offset_ns()

    def start(self) -> None:
        """Discards the records of an earlier `start`. The GPU must be idle."""
        if self._is_recording:
            self.stop()
        # Another client, such as torch.profiler, leaves its own callbacks, and timestamps in CPU cycles.
        if abs(_read_clock_offset_ns() - self._clock_offset_ns) > _MAX_CLOCK_OFFSET_NS:
            cupti.finalize()
            self._clock_offset_ns = _read_clock_offset_ns()
        cupti.check_status(self._library.cuptiActivityRegisterCallbacks(*self._callbacks))
        for kind in _LAYOUTS:
            cupti.activity_enable(kind)
        self._is_recording = True

    def stop(self) -> list[Activity]:
        """Returns the records since `start`. The GPU must be idle, or their timestamps are incomplete."""
        for kind in _LAYOUTS:
            cupti.activity_disable(kind)
        self._is_recording = False
        cupti.check_status(self._library.cuptiActivityFlushAll(int(cupti.ActivityFlag.FLUSH_FORCED)))
        cupti.check_status(self._status)
        dropped = c_size_t()
        cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped))
        if dropped.value:
            raise RuntimeError(f"CUPTI dropped {dropped.value} records")
        activities, self._activities = self._activities, []
        return activities

    def _provide_buffer(self, address: Any, size: Any, max_records: Any) -> None:
        buffer = (
            self._free_buffers.pop() if self._free_buffers else (ctypes.c_uint64 * (_BUFFER_BYTES // 8))()
        )
        self._active_buffers[ctypes.addressof(buffer)] = buffer
        address[0], size[0], max_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _read_buffer(self, context: int, stream: int, address: int, size: int, valid_bytes: int) -> None:
        buffer, record = self._active_buffers.pop(address, None), c_void_p()
        if buffer is None:  # another client's
            return
        arguments = c_void_p(address), c_size_t(valid_bytes), byref(record)
        while not (status := self._library.cuptiActivityGetNextRecord(*arguments)):
            offset = (record.value or 0) - address
            if reader := _READERS.get(_KIND.unpack_from(buffer, offset)[0]):
                start, end, stream_id, correlation_id, *name = reader.unpack_from(buffer, offset)
                kernel = ctypes.string_at(*name) if any(name) else b""
                self._activities.append(Activity(correlation_id, start, end, stream_id, kernel))
        if status != cupti.Result.ERROR_MAX_LIMIT_REACHED:  # which marks the end of a buffer
            self._status = status
        self._free_buffers.append(buffer)


def _read_clock_offset_ns() -> int:
    return int(cupti.get_timestamp()) - time.time_ns()


def _build_reader(layout: Any) -> struct.Struct:
    codes, end = "=", 0
    for field, code in {
        "start": "Q",
        "end": "Q",
        "stream_id": "I",
        "correlation_id": "I",
        "name": "Q",
    }.items():
        if field in layout.fields:
            dtype, offset = layout.fields[field][:2]
            codes, end = f"{codes}{offset - end}x{code}", offset + dtype.itemsize
    return struct.Struct(codes)


_KIND = struct.Struct("=i")  # every record begins with it
_READERS = {int(kind): _build_reader(layout) for kind, layout in _LAYOUTS.items()}
