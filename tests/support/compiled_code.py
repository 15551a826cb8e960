"""Inspects the compiler's log and the SASS of compiled kernels."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

from tcbench.cuda.compiler import compile_source, start_compiling


def list_compiler_diagnostics(sources, architecture):
    """Compiles `sources` and returns (source, log line) for each warning, spill and serialised wgmma."""
    sources = list(dict.fromkeys(sources))
    start_compiling(sources, architecture)
    pattern = r".*\b[1-9]\d* bytes spill.*|.*warning.*|.*Performance Loss.*|.*wait_group is injected.*"
    return [
        (source, line)
        for source in sources
        for line in re.findall(pattern, compile_source(source, architecture).log)
    ]


def get_opcodes(source, architecture):
    nvdisasm = metadata.distribution("nvidia-cuda-nvdisasm").locate_file("nvidia/cu13/bin/nvdisasm")
    command = [nvdisasm, "-c", compile_source(source, architecture).path]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return set(re.findall(r"\*/\s+(?:@!?\w+\s+)?([A-Z]+)", listing))


def list_opcode_sets(sources, architecture):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(get_opcodes, sources, [architecture] * len(sources)))
