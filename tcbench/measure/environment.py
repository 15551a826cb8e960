"""The worker's measurement environment: the GPU if there is one, with its timer, peaks and memory."""

from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from functools import partial
from importlib import metadata

import psutil

from tcbench.common.dtypes import DataType
from tcbench.common.errors import MachineError
from tcbench.common.log import create_logger
from tcbench.core.implementation import Case, ExecutionTarget
from tcbench.core.problem import Problem
from tcbench.core.result import Machine
from tcbench.core.settings import Settings
from tcbench.cuda.compiler import start_compiling
from tcbench.cuda.convert import get_conversion_kernel
from tcbench.cuda.driver import NoGpu, open_gpu
from tcbench.cuda.kernel import Kernel
from tcbench.measure.buffers import compute_storage_bytes
from tcbench.measure.integrity import FunctionGuard
from tcbench.measure.sampling import collect_machine_metadata

_LIBRARIES = (
    *("numpy", "scipy-openblas64", "pyperf", "numba"),
    *("cuda-cccl", "cupy-cuda13x", "cuda-bindings", "nvmath-python", "cupti-python"),
    *("nvidia-cublas", "nvidia-cuda-nvrtc", "nvidia-cuda-cupti", "nvidia-cutlass"),
    *("nvidia-cudnn-cu13", "torch"),
)
_ARENA_SIZE = 8  # times L2; larger operands span so many pages that their address hardly matters


class GpuEnvironment:
    def __init__(self, settings: Settings) -> None:
        self.gpu = open_gpu(settings.device)
        # These import CuPy, which is slow and unnecessary without a GPU.
        import cupy

        from tcbench.measure.device_buffers import DeviceBuffers
        from tcbench.measure.device_timer import EMPTY, READ_ALL, DeviceTimer
        from tcbench.measure.nvml import Monitor
        from tcbench.measure.regions import STAGE
        from tcbench.measure.roofline import Peaks

        start_compiling([EMPTY.source, READ_ALL.source, STAGE.source], self.gpu.architecture)
        self.cupy, self._log = cupy, create_logger(settings.log_level)
        # Operand addresses change a short call's time by up to 5%. A process's first allocation has the same
        # address in every run, whereas later ones from the pool depend on the preceding cases.
        self.arena = cupy.empty(_ARENA_SIZE * self.gpu.l2_bytes, "uint8")
        self._monitor = Monitor()
        self.timer = DeviceTimer(settings, self._monitor)
        self.create_buffers = partial(DeviceBuffers, arena=self.arena, stream=self.timer.stream)
        self.properties = {
            "gpu": self.gpu.name,
            "compute_capability": f"{self.gpu.capability / 10:.1f}",
            "sm_count": str(self.gpu.sm_count),
            "l2_bytes": str(self.gpu.l2_bytes),
            "memory_bytes": str(cupy.cuda.runtime.memGetInfo()[1]),
            **self._monitor.read_properties(),
        }
        self.peaks = Peaks(
            self.gpu, self.timer, self._monitor, f"{self._monitor.read_uuid()} {self.properties}"
        )
        self._has_warned_of_others = False

    def compile_kernels(self, cases: Sequence[Case]) -> Iterator[object]:
        """Compiles the kernels of `cases` in parallel, and yields as each ends. Errors are raised in
        `prepare`.
        """
        kernels: list[Kernel] = []
        for case in cases:
            if case.implementation.kernels:
                with suppress(Exception):
                    kernels += case.implementation.kernels(case.problem, self.gpu)
        problems = {case.problem for case in cases}
        for data_type in {operand.data_type for problem in problems for operand in problem.operands.values()}:
            kernels += [
                get_conversion_kernel(DataType.FP32, data_type),
                get_conversion_kernel(data_type, DataType.FP64),
            ]
        sources = dict.fromkeys(kernel.source for kernel in kernels)
        return as_completed(start_compiling(sources, self.gpu.architecture))

    def get_free_bytes(self) -> int:
        pool = self.cupy.get_default_memory_pool()
        free, total = self.cupy.cuda.runtime.memGetInfo()
        if pool.free_bytes() > total / 4:  # other libraries cannot allocate from CuPy's pool
            pool.free_all_blocks()
            free = self.cupy.cuda.runtime.memGetInfo()[0]
        return int(free + pool.free_bytes())

    def synchronize(self) -> None:
        self.cupy.cuda.runtime.deviceSynchronize()

    def warn_of_other_processes(self) -> None:
        if not self._has_warned_of_others and (count := self._monitor.count_other_processes()):
            self._log.warning("another process is using the GPU, which may slow every case", processes=count)
            self._has_warned_of_others = True


class Environment:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.gpu: GpuEnvironment | None = None
        self.no_gpu_reason = ""
        try:
            self.gpu = GpuEnvironment(settings)
        except NoGpu as reason:
            if settings.require_gpu:
                raise MachineError(f"a GPU is required, but {reason}") from reason
            self.no_gpu_reason = f"no GPU: {reason}"
        self.guard = FunctionGuard()

    def describe_machine(self) -> Machine:
        libraries = {}
        for name in _LIBRARIES:
            with suppress(metadata.PackageNotFoundError):
                libraries[name] = metadata.version(name)
        return Machine(
            timer=self.gpu.timer.name if self.gpu else "host",
            gpu=self.gpu.properties if self.gpu else {},
            no_gpu_reason=self.no_gpu_reason,
            libraries=libraries,
            pyperf_metadata=collect_machine_metadata(),
        )

    def find_skip_reasons(self, problem: Problem) -> dict[ExecutionTarget, str]:
        """Returns the reason for each execution target on which `problem` cannot run."""
        if reason := problem.find_unverifiable_reason():
            return {"gpu": reason, "gpu_from_host": reason, "cpu": reason}
        on_host = _describe_memory_shortage(problem, "host", psutil.virtual_memory().available)
        on_gpu = (
            _describe_memory_shortage(problem, "GPU", self.gpu.get_free_bytes())
            if self.gpu
            else self.no_gpu_reason
        )
        if problem.cpu_cost > self.settings.cpu_budget:
            on_host = f"over the CPU budget of {self.settings.cpu_budget:g} FLOPs (--cpu-budget)"
        reasons: dict[ExecutionTarget, str | None] = {
            "gpu": on_gpu,
            "gpu_from_host": on_gpu or on_host,
            "cpu": on_host,
        }
        return {target: reason for target, reason in reasons.items() if reason}


def _describe_memory_shortage(problem: Problem, memory: str, free_bytes: int) -> str | None:
    # Each operand and its snapshot; then the float64 references of two input patterns, their bounds, the
    # bounds of an adjusted tolerance, and the temporaries of a check.
    required_bytes = problem.scratch_elements * DataType.FP64.size + sum(
        2 * compute_storage_bytes(operand) + operand.size * (24 if operand.role == "input" else 72)
        for operand in problem.operands.values()
    )
    if required_bytes <= free_bytes:
        return None
    required_gb, free_gb = required_bytes / 1e9, free_bytes / 1e9
    return f"needs {required_gb:.1f} GB of {memory} memory to verify, and {free_gb:.1f} GB is free"
