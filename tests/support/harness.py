"""Runs implementations made for a test through the real pipeline."""

from functools import partial
from pathlib import Path

import numpy as np

from tcbench.core.implementation import Case, Implementation
from tcbench.core.settings import Settings
from tcbench.cuda.device import Gpu
from tcbench.cuda.kernel import Kernel
from tcbench.measure.supervisor import Supervisor

KERNELS = Path(__file__).parent
QUICK = {"repetitions": 2, "iterations": 1, "warm_up": False}
H100 = Gpu("H100", 90, sm_count=132, l2_bytes=50 * 2**20, shared_bytes_per_block=227 * 1024)


def measure_cases(cases, **settings):
    with Supervisor(Settings(**QUICK | settings)) as supervisor:
        return list(supervisor.measure(cases))


def measure(problem, prepares, place, **settings):
    """`prepares` maps names to `prepare` functions; so does the answer, to results."""
    cases = [Case(problem, Implementation(name, (), prepare, place)) for name, prepare in prepares.items()]
    return dict(zip(prepares, measure_cases(cases, **settings), strict=True))


def prepare_correct_cpu(problem, arrays):
    def call():
        arrays.c[...] = arrays.a.astype(np.float64) @ arrays.b.astype(np.float64)

    return call


def prepare_faulty_kernel(fault, problem, arrays):
    kernel = Kernel(KERNELS / "faulty_gemm.cu", "faulty_gemm", FAULT=fault, **problem.layout.defines)
    return partial(
        kernel.launch,
        problem.m * problem.n // 128 + 1,
        bytes(problem.layout.build_arguments(problem.bind(arrays))),
    )


prepare_correct_gpu = partial(prepare_faulty_kernel, "none")
