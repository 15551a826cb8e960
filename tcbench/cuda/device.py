"""The properties of a GPU. Planners read them from here, and hard-code none."""

import os
import re
from dataclasses import dataclass, replace
from functools import cache

from tcbench.common.errors import UsageError

MIN_CAPABILITY = 75
PLAN_FOR = "TCBENCH_PLAN_FOR"

_HOPPER = 90
_FILLING_THREADS_PER_SM = 512


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 90 for compute capability 9.0
    sm_count: int
    l2_bytes: int
    shared_bytes_per_block: int  # the opt-in maximum
    real_capability: int | None = None  # of the physical GPU, if these properties are overridden

    @property
    def is_hopper(self) -> bool:
        return self.capability == _HOPPER

    def is_filled_by(self, threads: int) -> bool:
        """Whether `threads` occupy every SM, in a kernel with many registers per thread."""
        return threads >= _FILLING_THREADS_PER_SM * self.sm_count

    @property
    def architecture(self) -> str:
        """As NVRTC names it. With an override: the PTX architecture, a comma, and the physical one."""
        if self.real_capability in (None, self.capability):
            return "sm_90a" if self.is_hopper else f"sm_{self.capability}"
        return f"compute_{min(self.capability, self.real_capability)},sm_{self.real_capability}"


def get_current_gpu() -> Gpu:
    import cupy

    return get_gpu(cupy.cuda.runtime.getDevice())


@cache
def get_gpu(index: int) -> Gpu:
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(index)
    gpu = Gpu(
        name=properties["name"].decode(),
        capability=10 * properties["major"] + properties["minor"],
        sm_count=properties["multiProcessorCount"],
        l2_bytes=properties["l2CacheSize"],
        shared_bytes_per_block=properties["sharedMemPerBlockOptin"],
    )
    return override_gpu_properties(gpu, overrides) if (overrides := os.environ.get(PLAN_FOR)) else gpu


def override_gpu_properties(gpu: Gpu, overrides: str) -> Gpu:
    """Applies `overrides` such as "capability=86,sm_count=28", and appends them to the GPU's name."""
    allowed = {
        "capability": {MIN_CAPABILITY, 80, 86, 89, 100, 120, gpu.capability},
        "sm_count": range(1, gpu.sm_count + 1),
        "l2_bytes": range(2**20, gpu.l2_bytes + 1),
        "shared_bytes_per_block": range(2**16, gpu.shared_bytes_per_block + 1),
    }
    values = {}
    for override in overrides.split(","):
        match = re.fullmatch(r"\s*(\w+)=(\d{1,12})\s*", override, re.ASCII)
        if not match or match[1] not in allowed:
            raise UsageError(f"{PLAN_FOR}: {override!r} is not NAME=NUMBER with one of {', '.join(allowed)}")
        if int(match[2]) not in allowed[match[1]]:
            raise UsageError(f"{PLAN_FOR}: the {gpu.name} cannot emulate a GPU with {match[0]}")
        values[match[1]] = int(match[2])
    return replace(gpu, name=f"{gpu.name} as {overrides}", real_capability=gpu.capability, **values)


def get_free_bytes() -> int:
    """Returns the bytes that CuPy can still allocate on the current GPU, from its pool or the driver."""
    import cupy

    return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())
