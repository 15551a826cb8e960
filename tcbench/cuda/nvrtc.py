"""Compiles one file with NVRTC, with the log on standard output. Arguments: SOURCE CUBIN OPTION…

Each compile runs in its own process, so that compiles are parallel and a compiler crash is isolated.
"""

import sys
from pathlib import Path
from typing import Any

from tcbench.common.subprocesses import exit_with_parent
from tcbench.cuda.params import ASSERTIONS_MACRO


def main(source: str, cubin: str, *options: str) -> int:
    from cuda.bindings import nvrtc

    def check_status(status: Any, *values: Any) -> Any:
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(status.name)
        return values[0] if values else None

    def read_output(part: str) -> bytes:
        content = b" " * int(check_status(*getattr(nvrtc, f"nvrtcGet{part}Size")(program)))
        check_status(*getattr(nvrtc, f"nvrtcGet{part}")(program, content))
        return content

    # An overridden GPU's architecture has two parts: see `Gpu.architecture`.
    architecture = next(option for option in options if option.startswith("-arch="))
    ptx_option, _, physical_architecture = architecture.partition(",")
    flags = [(ptx_option if option == architecture else option).encode() for option in options]
    text = Path(source).read_bytes()
    if any(option.startswith(f"-D{ASSERTIONS_MACRO}=") for option in options):
        text += f"\n{ASSERTIONS_MACRO}\n".encode()
    program = check_status(*nvrtc.nvrtcCreateProgram(text, source.encode(), 0, [], []))
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    sys.stdout.buffer.write(read_output("ProgramLog").rstrip(b"\0"))
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        print(status.name)
        return 1
    Path(cubin).write_bytes(
        _assemble_ptx(read_output("PTX"), physical_architecture)
        if physical_architecture
        else read_output("CUBIN")
    )
    return 0


def _assemble_ptx(ptx: bytes, architecture: str) -> bytearray:
    """The nvJitLink bindings raise on an error status."""
    from cuda.bindings import nvjitlink

    linker = nvjitlink.create(1, [f"-arch={architecture}"])
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx, len(ptx), "kernel")
    nvjitlink.complete(linker)
    binary = bytearray(nvjitlink.get_linked_cubin_size(linker))
    nvjitlink.get_linked_cubin(linker, binary)
    return binary


if __name__ == "__main__":
    exit_with_parent()
    sys.exit(main(*sys.argv[1:]))
