"""Compiles a `.cu` file with its macros to a cubin, through the cache. Needs no GPU."""

import hashlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tcbench.common.cache import compute_digest, get_cache_directory, write_atomically
from tcbench.common.includes import parse_include_directories, read_with_headers
from tcbench.common.libraries import is_library_file
from tcbench.common.source_files import record_source_file
from tcbench.common.subprocesses import build_child_command, build_child_environment
from tcbench.cuda.toolkit import compute_toolkit_digest, find_toolkit, identify_toolkit_header

KERNELS = Path(__file__).parent.parent / "kernels"

# Without NDEBUG, CUTLASS's assertions make ptxas serialise wgmma.
_OPTIONS = ("-std=c++17", "-default-device", "-DNDEBUG", "--ptxas-options=-v")
# NVRTC has no -M. With this option its front end prints each header that it opens to standard error.
_TRACE_INCLUDES = "-Xcudafe=--trace_includes"
_MAX_COMPILE_ATTEMPTS = 3


class CompileError(RuntimeError):
    pass


@dataclass(frozen=True)
class Source:
    """A file, absolute or under kernels/, and the macros that configure it."""

    file: str
    defines: tuple[tuple[str, str | int], ...] = ()


@dataclass(frozen=True)
class Binary:
    path: Path
    log: str


def start_compiling(sources: Iterable[Source], architecture: str) -> list[Future[Binary]]:
    """Compiles in the background, in parallel. `compile_source` waits for a result and raises its error."""
    return [_get_future(source, architecture) for source in sources]


def compile_source(source: Source, architecture: str) -> Binary:
    """`architecture` is a `Gpu.architecture`, such as "sm_90a"."""
    future = _get_future(source, architecture)
    try:
        return future.result()
    finally:
        with _lock:
            _pending.pop((source, architecture), None)


_pending: dict[tuple[Source, str], Future[Binary]] = {}
_lock = threading.Lock()
_pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)), "tcbench-compile")


def _get_future(source: Source, architecture: str) -> Future[Binary]:
    with _lock:
        if (source, architecture) not in _pending:
            _pending[source, architecture] = _pool.submit(_load_or_compile, source, architecture)
        return _pending[source, architecture]


def _load_or_compile(source: Source, architecture: str) -> Binary:
    file = KERNELS / source.file
    user_options = shlex.split(os.environ.get("TCBENCH_NVRTC_OPTIONS", ""))
    options = [*_OPTIONS, f"-arch={architecture}", *(f"-D{name}={value}" for name, value in source.defines)]
    options += user_options
    directories = [*parse_include_directories(user_options), file.parent, KERNELS]
    # Lists the headers that only a compile reveals, such as those of `#include MACRO` and --pre-include.
    manifest_key = compute_digest(str(file), *options, str(Path.cwd()) if user_options else "")
    manifest = get_cache_directory() / f"{file.stem}-{manifest_key[:32]}.includes"
    contents = _read_sources(file, directories, _read_manifest(manifest))
    binary = _read_entry(_get_cubin_path(file, options, contents), directories)
    if binary is None:
        binary, contents = _compile_into_cache(file, options, directories, manifest)
    for path, content in contents.items():
        if not is_library_file(path):
            record_source_file(path, content)
    return binary


def _read_sources(
    file: Path, directories: Sequence[Path], extra_names: Iterable[str] = ()
) -> dict[Path, bytes]:
    """Leaves out the toolkit's headers, which an entry's receipt covers."""
    return read_with_headers(file, directories, extra_names, is_excluded=identify_toolkit_header)


def _get_cubin_path(file: Path, options: Sequence[str], contents: Mapping[Path, bytes]) -> Path:
    """The key omits directories, so that checkouts share entries."""
    content_hashes = [f"{path.name}:{hashlib.sha256(text).hexdigest()}" for path, text in contents.items()]
    key = compute_digest(*options, *find_toolkit().versions, *content_hashes)
    return get_cache_directory() / f"{file.stem}-{key[:32]}.cubin"


def _read_manifest(manifest: Path) -> list[str]:
    try:
        return [os.fsdecode(name) for name in manifest.read_bytes().splitlines()]
    except OSError:
        return []


def _read_entry(cubin: Path, directories: Sequence[Path]) -> Binary | None:
    with suppress(OSError, ValueError, TypeError, IndexError):  # a missing or damaged entry is a miss
        checksum, log, toolkit_headers, toolkit_digest = json.loads(cubin.with_suffix(".json").read_bytes())
        is_intact = checksum == hashlib.sha256(cubin.read_bytes()).hexdigest()
        if is_intact and toolkit_digest == compute_toolkit_digest(toolkit_headers, directories):
            return Binary(cubin, log)
    return None


def _compile_into_cache(
    file: Path, options: Sequence[str], directories: Sequence[Path], manifest: Path
) -> tuple[Binary, dict[Path, bytes]]:
    """Compiles again if a file changes meanwhile, since the key would then not describe the cubin."""
    include_directories = (file.parent, KERNELS, *find_toolkit().include_directories)
    include_options = [f"-I{directory}" for directory in include_directories]
    for _ in range(_MAX_COMPILE_ATTEMPTS):
        start_time, scanned = time.time(), _read_sources(file, directories)
        image, log, headers = _run_compiler(file, [*options, *include_options])
        extra_names = _list_extra_include_names(headers, scanned, directories)
        contents = _read_sources(file, directories, extra_names)
        extra_times = [path.stat().st_mtime for path in contents.keys() - scanned.keys()]
        if scanned.items() <= contents.items() and not any(start_time < t < time.time() for t in extra_times):
            break
    else:
        raise CompileError(f"{file.name} or one of its headers changed during each compile")
    cubin = _get_cubin_path(file, options, contents)
    write_atomically(cubin, image)
    toolkit_headers = [each for header in headers if (each := identify_toolkit_header(header.resolve()))]
    toolkit_digest = compute_toolkit_digest(toolkit_headers, directories)
    receipt = [hashlib.sha256(image).hexdigest(), log, toolkit_headers, toolkit_digest]
    write_atomically(cubin.with_suffix(".json"), json.dumps(receipt).encode())
    if extra_names or manifest.exists():
        write_atomically(manifest, os.fsencode("\n".join(extra_names)))
    return Binary(cubin, log), contents


def _list_extra_include_names(
    headers: Iterable[Path], scanned: Mapping[Path, bytes], directories: Sequence[Path]
) -> list[str]:
    """Names each header that the scan missed, also relative to `directories`, where another may shadow it."""
    names = []
    for header in headers:
        if (path := header.resolve()) not in scanned and not identify_toolkit_header(path):
            names += [header.relative_to(parent) for parent in directories if header.is_relative_to(parent)]
            names.append(header.absolute())
    return list(dict.fromkeys(map(str, names)))


def _run_compiler(file: Path, options: list[str]) -> tuple[bytes, str, list[Path]]:
    """Returns the cubin, the log, and the headers that the compiler opened."""
    with tempfile.TemporaryDirectory() as scratch:
        cubin = Path(scratch, "out.cubin")
        compiler = subprocess.run(
            build_child_command("tcbench.cuda.nvrtc", file, cubin, *options, _TRACE_INCLUDES),
            env=build_child_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        headers, log = [], compiler.stdout
        for line in dict.fromkeys(compiler.stderr.splitlines(keepends=True)):
            if os.path.isfile(name := os.fsdecode(line.strip())):  # noqa: PTH113  (never raises)
                headers.append(Path(name))
            elif not name.startswith("__nv_"):  # NVRTC's built-in headers
                log += line
        log_text = log.decode(errors="replace")
        if compiler.returncode < 0:
            raise CompileError(f"NVRTC crashed on {file.name}: {signal.strsignal(-compiler.returncode)}")
        if compiler.returncode:
            raise CompileError(f"{file.name} does not compile:\n{log_text.strip()}")
        return cubin.read_bytes(), log_text, list(dict.fromkeys(headers))
