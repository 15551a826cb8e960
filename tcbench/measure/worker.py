"""The process that owns the CUDA context and runs the cases. `Supervisor` starts it, and is its only client.

Requests are ("compile", cases), ("measure", cases) and ("measure_peaks", None). While serving one, the worker
sends ("active_case", index), ("heartbeat", None) and ("sources", digests). The response is ("done", value),
("raise", error) for an error that users should see, or ("lost", message) just before the worker exits.
"""

import os
import pickle
import sys
import traceback
from contextlib import suppress
from functools import cache
from itertools import chain
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any

from tcbench.common.errors import MachineError, UsageError
from tcbench.common.log import create_logger
from tcbench.common.source_files import drain_source_digests
from tcbench.common.subprocesses import exit_with_parent
from tcbench.core.implementation import Case
from tcbench.core.settings import Settings
from tcbench.measure.environment import Environment
from tcbench.measure.pipeline import GpuLost, measure_problem

type PickledCase = tuple[bytes, bytes]  # problem, implementation

_CASES_PER_HEARTBEAT = 100
_unpickle_implementation = cache(pickle.loads)  # one object, and one state, for the whole run


class _Worker:
    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection = connection
        self._heartbeat_seconds = settings.timeout / 10
        self._last_heartbeat = monotonic()
        self.environment = Environment(settings)

    def set_active_case(self, index: int | None) -> None:
        self._connection.send(("active_case", index))

    def send_heartbeat(self) -> None:
        if monotonic() - self._last_heartbeat > self._heartbeat_seconds:
            self._last_heartbeat = monotonic()
            self._connection.send(("heartbeat", None))

    def compile(self, pickled: list[PickledCase]) -> None:
        if not self.environment.gpu:
            return
        compiles = []
        for start in range(0, len(pickled), _CASES_PER_HEARTBEAT):
            cases = []
            for case in pickled[start : start + _CASES_PER_HEARTBEAT]:
                with suppress(Exception):  # reported when the case is measured
                    cases.append(self._unpickle(case))
            compiles.append(self.environment.gpu.compile_kernels(cases))
            self.send_heartbeat()
        for _ in chain.from_iterable(compiles):
            self.send_heartbeat()

    def measure(self, pickled: list[PickledCase]) -> list[dict[str, Any]]:
        cases = []
        for index, case in enumerate(pickled):
            self.set_active_case(index)
            cases.append(self._unpickle(case))
        self.set_active_case(None)
        # The parent has the cases, and users' functions may not be picklable from here.
        return [vars(result) | {"case": None} for result in measure_problem(cases, self.environment, self)]

    def measure_peaks(self, _: None) -> dict[str, float]:
        return self.environment.gpu.peaks.measure_all() if self.environment.gpu else {}

    def _unpickle(self, case: PickledCase) -> Case:
        module_count = len(sys.modules)
        problem = pickle.loads(case[0])
        if len(sys.modules) != module_count:  # the modules of its reference
            self.environment.guard.record_new_modules()
        return Case(problem, _unpickle_implementation(case[1]))


def _serve(connection: Connection) -> None:
    settings = connection.recv()
    try:
        worker = _Worker(connection, settings)
        connection.send(("done", worker.environment.describe_machine()))
        while True:
            request, argument = connection.recv()
            response = getattr(worker, request)(argument)
            connection.send(("sources", drain_source_digests()))
            connection.send(("done", response))
    except (MachineError, UsageError) as error:
        connection.send(("raise", error))
    except (EOFError, BrokenPipeError):
        pass  # the parent has exited
    except Exception as error:
        create_logger(settings.log_level).debug("worker failed", trace=traceback.format_exc())
        connection.send(
            ("lost", str(error) if isinstance(error, GpuLost) else f"{type(error).__name__}: {error}")
        )


def main(descriptor: int) -> None:
    exit_with_parent()  # so that no orphan keeps using the GPU
    _serve(Connection(descriptor))
    os._exit(0)  # CUDA's teardown may fail or hang after a fault


if __name__ == "__main__":
    main(int(sys.argv[1]))
