"""Describes the host with Google Benchmark's context keys."""

import os
import re
import socket
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from tcbench.version import __version__

_CPU0_DIRECTORY = Path("/sys/devices/system/cpu/cpu0")


def describe_host() -> dict[str, Any]:
    megahertz = re.search(r"cpu MHz\s*:\s*(\d+)", _read_system_file(Path("/proc/cpuinfo")))
    randomization = _read_system_file(Path("/proc/sys/kernel/randomize_va_space"))
    return {
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "host_name": socket.gethostname(),
        "executable": sys.argv[0],
        "num_cpus": os.cpu_count() or 1,
        "mhz_per_cpu": int(megahertz[1]) if megahertz else 0,
        "cpu_scaling_enabled": _read_system_file(_CPU0_DIRECTORY / "cpufreq/scaling_governor")
        not in ("", "performance"),
        **({"aslr_enabled": randomization != "0"} if randomization else {}),
        "caches": [
            _describe_cache(size.parent) for size in sorted(_CPU0_DIRECTORY.glob("cache/index*/size"))
        ],
        "load_avg": list(os.getloadavg()),
        "library_version": f"tcbench {__version__}",
        "library_build_type": "release",
        "json_schema_version": 1,
    }


def _describe_cache(directory: Path) -> dict[str, str | int]:
    return {
        "type": _read_system_file(directory / "type"),
        "level": int(_read_system_file(directory / "level") or 0),
        "size": int(_read_system_file(directory / "size").removesuffix("K") or 0) * 1024,
        "num_sharing": int(
            _read_system_file(directory / "shared_cpu_map").replace(",", "") or "0", 16
        ).bit_count(),
    }


def _read_system_file(path: Path) -> str:
    """Returns "" if `path` is unreadable, which is common in containers and virtual machines."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
