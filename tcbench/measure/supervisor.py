"""Runs cases in a worker process, and replaces the worker when a case crashes or hangs it.

This process never creates a CUDA context. worker.py describes the messages.
"""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Self

import cloudpickle

from tcbench.common.errors import MachineError
from tcbench.common.log import create_logger
from tcbench.common.subprocesses import build_child_command, build_child_environment
from tcbench.core.implementation import Case, group_by_problem
from tcbench.core.result import Machine, Result
from tcbench.core.settings import Settings

_MIN_SHARED_TIMEOUT = 120.0  # for the harness's own work, which a short --timeout must not interrupt
_MAX_POLL_SECONDS = 2e6  # poll(2) takes its milliseconds in 32 bits
_STANDARD_ERROR = 2
# Prefixes of variables that change which precision or algorithm a baseline computes in, under the same name.
_BASELINE_OVERRIDES = (
    *("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "CUPY_TF32"),
    *("CUBLAS_EMULAT", "CUBLAS_FIXEDPOINT_EMULATION_", "CUBLAS_WORKSPACE_CONFIG"),
)


class _WorkerLost(Exception):
    def __init__(self, message: str, active_case_index: int | None) -> None:
        super().__init__(message)
        self.active_case_index = active_case_index


class _WorkerProcess:
    def __init__(self, settings: Settings, source_digests: list[tuple[Path, str]]) -> None:
        self._source_digests = source_digests
        self._timeout = settings.timeout
        self._connection, worker_connection = Pipe()
        inherited = {
            name: value
            for name, value in build_child_environment().items()
            if not name.startswith(_BASELINE_OVERRIDES)
        }
        environment = {
            "PYTHONUNBUFFERED": "1",
            # Idle OpenBLAS threads stop spinning after 2**20 cycles, and leave the cores to the next case.
            "OPENBLAS_THREAD_TIMEOUT": "20",
        }
        # multiprocessing's spawn would run the user's script again. In its own session, the worker does not
        # receive Ctrl-C. Its output must stay out of the results on standard output.
        with worker_connection:
            self._process = subprocess.Popen(
                build_child_command("tcbench.measure.worker", worker_connection.fileno()),
                env=inherited | environment,
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,
                pass_fds=[worker_connection.fileno()],
                start_new_session=True,
            )

    def send_request(self, request: object) -> Any:
        active_case_index = None
        try:
            self._connection.send(request)
            while True:
                timeout = (
                    max(self._timeout, _MIN_SHARED_TIMEOUT) if active_case_index is None else self._timeout
                )
                if not self._connection.poll(min(timeout, _MAX_POLL_SECONDS)):
                    raise _WorkerLost(
                        f"timed out: no call ended in {timeout:g} s (--timeout)", active_case_index
                    )
                kind, value = self._connection.recv()
                if kind == "done":
                    return value
                if kind == "raise":
                    raise value
                if kind == "lost":
                    raise _WorkerLost(value, active_case_index)
                if kind == "active_case":
                    active_case_index = value
                if kind == "sources":
                    self._source_digests += value
        except (EOFError, ConnectionError):
            raise _WorkerLost(f"the worker crashed: {self._describe_exit()}", active_case_index) from None

    def _describe_exit(self) -> str | None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self.stop()
        return signal.strsignal(-status) if status < 0 else f"exit status {status}"

    def stop(self) -> int:
        if not self._connection.closed:
            self._connection.close()
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with any compilers that it started
        return self._process.wait()


class Supervisor:
    """A context manager. Entering it raises `MachineError` if the GPU is there but cannot be used."""

    machine: Machine

    def __init__(self, settings: Settings) -> None:
        self.source_digests: list[tuple[Path, str]] = []  # of the user's files that the workers have used
        self._settings = settings
        self._log = create_logger(settings.log_level)
        self._worker: _WorkerProcess | None = None
        self._pickle = cache(cloudpickle.dumps)

    def __enter__(self) -> Self:
        self._ensure_worker()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_worker()

    def measure_peaks(self) -> dict[str, float]:
        try:
            return dict(self._send_request("measure_peaks", None))
        except _WorkerLost as lost:
            raise MachineError(f"the peaks could not be measured: {lost}") from None

    def measure(self, cases: Sequence[Case]) -> Iterator[Result]:
        """Yields a result for each case, grouped by problem."""
        # A compiler that hangs here hangs again in the case that needs it, which then reports the error.
        with suppress(_WorkerLost):
            self._send_request(
                "compile", [self._pickle_case(case) for case in cases if not self._find_pickling_error(case)]
            )
        for problem, problem_cases in group_by_problem(cases).items():
            self._log.info("measuring", family=problem.family, problem=problem.description)
            yield from self._measure_problem(problem_cases)

    def _measure_problem(self, cases: list[Case]) -> list[Result]:
        """After a crash the remaining cases restart, so that their repetitions are still interleaved."""
        results = {
            case: Result(case, "error", reason)
            for case in cases
            if (reason := self._find_pickling_error(case))
        }
        while waiting := [case for case in cases if case not in results]:
            try:
                responses = self._send_request("measure", [self._pickle_case(case) for case in waiting])
                for case, fields in zip(waiting, responses, strict=True):
                    results[case] = Result(**fields | {"case": case})
            except _WorkerLost as lost:
                for case in waiting if lost.active_case_index is None else [waiting[lost.active_case_index]]:
                    self._log.info("worker lost", case=case.name, reason=str(lost))
                    results[case] = Result(case, "error", str(lost))
        return [results[case] for case in cases]

    def _pickle_case(self, case: Case) -> tuple[bytes, bytes]:
        return self._pickle(case.problem), self._pickle(case.implementation)

    def _find_pickling_error(self, case: Case) -> str | None:
        try:
            self._pickle_case(case)
        except Exception as error:
            return f"cannot be sent to the worker ({error}): make such objects inside the implementation"
        return None

    def _send_request(self, request: str, argument: object) -> Any:
        try:
            return self._ensure_worker().send_request((request, argument))
        except BaseException:
            self._stop_worker()
            raise

    def _ensure_worker(self) -> _WorkerProcess:
        if self._worker is None:
            self._worker = _WorkerProcess(self._settings, self.source_digests)
            try:
                self.machine = self._worker.send_request(self._settings)
            except BaseException as error:
                self._stop_worker()
                if isinstance(error, _WorkerLost):
                    raise MachineError(f"the worker does not start: {error}") from None
                raise
        return self._worker

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None
