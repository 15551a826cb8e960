"""NVML's readings of the current GPU. Clocks and power limits are never set."""

from collections.abc import Callable, Sequence
from typing import Any

import cupy
import pynvml

from tcbench.common.errors import MachineError

_THROTTLE_REASONS = {
    pynvml.nvmlClocksEventReasonSwPowerCap: "power cap",
    pynvml.nvmlClocksEventReasonHwSlowdown: "hardware slowdown",
    pynvml.nvmlClocksEventReasonSwThermalSlowdown: "temperature",
    pynvml.nvmlClocksEventReasonHwThermalSlowdown: "hardware temperature limit",
    pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "power brake",
    pynvml.nvmlClocksEventReasonApplicationsClocksSetting: "clock setting",
    pynvml.nvmlClocksEventReasonSyncBoost: "sync boost",
}


class Monitor:
    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
            # NVML ignores CUDA_VISIBLE_DEVICES, so a device index could select another GPU.
            self._handle = pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device().pci_bus_id)
        except pynvml.NVMLError as error:
            raise MachineError(f"NVML does not start ({error}): check that nvidia-smi works") from error

    def read_properties(self) -> dict[str, str]:
        milliwatts = self._query(pynvml.nvmlDeviceGetEnforcedPowerLimit)
        properties = {
            "driver": pynvml.nvmlSystemGetDriverVersion(),
            "max_sm_clock_mhz": self._query(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM),
            "power_limit_w": milliwatts and milliwatts // 1000,
        }
        return {name: str(value) for name, value in properties.items() if value is not None}

    def read_uuid(self) -> str:
        return str(self._query(pynvml.nvmlDeviceGetUUID))

    def read_sm_clock_mhz(self) -> float | None:
        clock = self._query(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)
        return None if clock is None else float(clock)

    def read_throttle_reasons(self) -> set[str]:
        active = self._query(pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0
        return {reason for bit, reason in _THROTTLE_REASONS.items() if active & bit}

    def count_other_processes(self) -> int:
        compute, graphics, mps_clients = (
            [process.pid for process in self._query(query) or ()]
            for query in (
                pynvml.nvmlDeviceGetComputeRunningProcesses,
                pynvml.nvmlDeviceGetGraphicsRunningProcesses,
                pynvml.nvmlDeviceGetMPSComputeRunningProcesses,
            )
        )
        return count_other_processes(compute, graphics, mps_clients)

    def _query(self, query: Callable[..., Any], *arguments: Any) -> Any:
        """Returns None if the query fails, since that is not a fault of the measured call."""
        try:
            return query(self._handle, *arguments)
        except pynvml.NVMLError:
            return None


def count_other_processes(compute: Sequence[int], graphics: Sequence[int], mps_clients: Sequence[int]) -> int:
    """From NVML's lists of process ids. This process is counted, not matched: a container has other ids."""
    process_count = len(compute) + len({*graphics, *mps_clients} - {*compute})
    has_mps_server = bool(mps_clients) and bool({*compute} - {*mps_clients})  # which only serves its clients
    return max(0, process_count - 1 - has_mps_server)
