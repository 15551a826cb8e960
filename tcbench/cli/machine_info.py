"""The text of `tcbench info`."""

import platform
from collections.abc import Mapping

from tcbench.core.result import Machine
from tcbench.core.settings import Settings
from tcbench.reporting.table_format import format_measurement, format_time
from tcbench.vendor import cudnn
from tcbench.version import __version__

# Package name: (library name, installation hint).
_OPTIONAL_LIBRARIES = {
    "nvidia-cudnn-cu13": (
        "cuDNN",
        f"for the cudnn cases of convolutions and layers: {cudnn.INSTALL_COMMAND}",
    ),
    "torch": ("PyTorch", "for the torch cases: pip install torch"),
}


def describe_machine(machine: Machine, peaks: Mapping[str, float], settings: Settings) -> str:
    sections = {
        "Device": {**machine.gpu, "timer": machine.timer} if machine.gpu else {},
        "Host": {
            "cpu": str(machine.pyperf_metadata.get("cpu_model_name", platform.machine())),
            "cpu_threads": str(settings.cpu_threads),
            "python": platform.python_version(),
        },
        "Libraries": {"tcbench": __version__, **machine.libraries},
        "Measured peaks": {name: _format_peak(name, value) for name, value in peaks.items()},
        "Missing": _describe_missing_gpu_support(machine) | _describe_missing_libraries(machine),
    }
    width = max(len(name) for properties in sections.values() for name in properties)
    return "\n".join(
        f"{title}\n" + "".join(f"  {name:<{width}}  {value}\n" for name, value in properties.items())
        for title, properties in sections.items()
        if properties
    )


def _format_peak(name: str, value: float) -> str:
    if name == "launch":
        return format_time(value)
    if name in ("read", "copy"):
        return f"{format_measurement(value / 1e9)} GB/s"
    return f"{format_measurement(value / 1e12)} {'TOP/s' if name == 'int8' else 'TFLOP/s'}"


def _describe_missing_gpu_support(machine: Machine) -> dict[str, str]:
    if not machine.gpu:
        return {
            "gpu": f"{machine.no_gpu_reason}, so only the CPU cases run",
            "": "GPU cases require an NVIDIA GPU (Turing or later) with driver 580 or later.",
        }
    if machine.timer != "cupti":
        return {"cupti": "unavailable, so events time the calls and add about 3 us. Run without a profiler."}
    return {}


def _describe_missing_libraries(machine: Machine) -> dict[str, str]:
    return dict(hint for package, hint in _OPTIONAL_LIBRARIES.items() if package not in machine.libraries)
