"""The installed compiler and headers. A kernel reads hundreds of these, so a process hashes each once."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from tcbench.common.cache import compute_digest
from tcbench.common.errors import MachineError

_INCLUDE_DIRECTORIES = {
    "nvidia-cuda-runtime": "nvidia/cu13/include",
    "nvidia-cuda-crt": "nvidia/cu13/include",
    "nvidia-cuda-cccl": "nvidia/cu13/include/cccl",
    "nvidia-cutlass": "cutlass_library/source/include",
}

type ToolkitHeader = tuple[int, str]  # index in `Toolkit.header_roots`, include name


class Toolkit(NamedTuple):
    include_directories: list[Path]
    cub_directory: Path  # cuda-cccl's newer CUB, which is not on the include path
    header_roots: list[str]  # all of the above, resolved and ending in a slash, innermost first
    versions: list[str]


@cache
def find_toolkit() -> Toolkit:
    names = (*_INCLUDE_DIRECTORIES, "cuda-cccl", "nvidia-cuda-nvrtc")
    try:
        packages = {name: metadata.distribution(name) for name in names}
    except metadata.PackageNotFoundError as error:
        raise MachineError(f"the wheel {error.name} is missing: pip install '{error.name}'") from error
    located = (Path(str(packages[name].locate_file(path))) for name, path in _INCLUDE_DIRECTORIES.items())
    directories = list(dict.fromkeys(located))
    cub_directory = Path(str(packages["cuda-cccl"].locate_file("cuda/cccl/headers/include")))
    roots = sorted((f"{path.resolve()}/" for path in (*directories, cub_directory)), reverse=True)
    return Toolkit(directories, cub_directory, roots, [package.version for package in packages.values()])


def identify_toolkit_header(path: Path) -> ToolkitHeader | None:
    """`path` is resolved. The result does not depend on where the environment is installed."""
    for index, root in enumerate(find_toolkit().header_roots):
        if str(path).startswith(root):
            return index, str(path).removeprefix(root)
    return None


def compute_toolkit_digest(headers: Sequence[ToolkitHeader], directories: Sequence[Path]) -> str:
    """Changes if one of `headers` is edited, or is shadowed by a new file in one of `directories`."""
    parts = [_hash_header(index, name) for index, name in headers]
    first_components = {name.partition("/")[0] for _, name in headers}
    for directory in map(str, directories):
        if present := {part for part in first_components if os.access(f"{directory}/{part}", os.F_OK)}:
            candidates = (name for _, name in headers if name.partition("/")[0] in present)
            parts += [name for name in candidates if os.access(f"{directory}/{name}", os.F_OK)]
    return compute_digest("\n".join(parts).encode(errors="replace"))


@cache
def _hash_header(index: int, name: str) -> str:
    return hashlib.sha256(Path(find_toolkit().header_roots[index] + name).read_bytes()).hexdigest()[:16]
