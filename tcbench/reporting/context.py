"""The `context` of a result file: the machine, settings and sources of a run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tcbench.common.log import create_logger
from tcbench.common.source_files import compute_file_digest, compute_package_digest
from tcbench.core.result import Machine
from tcbench.core.settings import Settings
from tcbench.reporting.host import describe_host
from tcbench.version import __version__

RESULT_FORMAT_VERSION = 1
PEAK_PREFIX = "ceiling_"
SKIPPED_PREFIX = "skipped:"
SOURCE_PREFIX = "source:"
_MODIFIED_SOURCE = "modified during the run"


class Context:
    """`skipped` (name: reason), `sources` (key: digest) and `is_complete` are updated during the run.

    Source paths are relative to the first of `loaded_paths`, so each checkout checks its own files.
    """

    def __init__(
        self,
        settings: Settings,
        machine: Machine,
        peaks: Mapping[str, float],
        extra: Mapping[str, str],
        loaded_paths: Sequence[Path] = (),
    ) -> None:
        self.source_root = loaded_paths[0].parent if loaded_paths else Path()
        self.sources: dict[str, str] = {}
        self.add_sources((path, compute_file_digest(path)) for path in loaded_paths)
        self.machine = machine
        self.host = describe_host()
        self.skipped: dict[str, str] = {}
        self.is_complete = False
        builtin = {
            **machine.gpu,
            **({} if machine.gpu else {"gpu": "none", "no_gpu_reason": machine.no_gpu_reason}),
            **{f"{library}_version": version for library, version in machine.libraries.items()},
            **{PEAK_PREFIX + name: f"{value:.4g}" for name, value in peaks.items()},
            "timer": machine.timer,
            "cache_mode": settings.cache,
            "power_mode": "sustained" if settings.sustained else "burst",
            "cpu_threads": str(settings.cpu_threads),
            "cpu_budget": f"{settings.cpu_budget:g}",
            "repetitions": str(settings.repetitions),
            "min_time": _format_min_time(settings),
            "min_warmup_time": f"{settings.min_warmup_time:g}s",
            "seed": str(settings.seed),
            "tcbench_version": __version__,
            "tcbench_digest": compute_package_digest(),
            "result_format_version": str(RESULT_FORMAT_VERSION),
        }
        if nvrtc_options := os.environ.get("TCBENCH_NVRTC_OPTIONS"):
            builtin["nvrtc_options"] = nvrtc_options
        reserved_keys = {
            *builtin,
            *self.host,
            "complete",
            *(key for key in extra if key.startswith(SOURCE_PREFIX)),
        }
        for key in reserved_keys.intersection(extra):
            create_logger(settings.log_level).warning(
                "ignoring a context key that tcbench sets itself", key=key
            )
        self.custom = dict(
            sorted({key: extra[key] for key in extra.keys() - reserved_keys}.items() | builtin.items())
        )

    def get_source_key(self, path: Path) -> str:
        return SOURCE_PREFIX + os.path.relpath(path, self.source_root)

    def add_sources(self, digests: Iterable[tuple[Path, str]]) -> None:
        """Records each file's digest. A file seen with two digests gets a marker that matches neither."""
        for path, digest in digests:
            if self.sources.setdefault(key := self.get_source_key(path), digest) != digest:
                self.sources[key] = _MODIFIED_SOURCE

    def to_json(self) -> dict[str, Any]:
        """Returns Google Benchmark's keys, then the custom keys, which must be flat, sorted strings."""
        custom = {
            **self.custom,
            **self.sources,
            **{SKIPPED_PREFIX + name: reason for name, reason in self.skipped.items()},
            "complete": "true" if self.is_complete else "false",
        }
        return self.host | dict(sorted(custom.items()))


def _format_min_time(settings: Settings) -> str:
    """Uses the syntax of `--benchmark_min_time`."""
    if settings.iterations:
        return f"{settings.iterations}x"
    return f"{settings.min_time:g}s" if settings.min_time else "auto"
