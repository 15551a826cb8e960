"""The `benchmark_kernel` fixture, which measures a case and passes its times to pytest-benchmark.

Every pytest run in the environment imports this module, so it imports the rest of tcbench lazily.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tcbench.core.implementation import Case, ExecutionTarget, Prepare
    from tcbench.core.problem import Problem
    from tcbench.core.result import Result
    from tcbench.core.settings import Settings
    from tcbench.measure.supervisor import Supervisor


class _ReplayClock:
    """Replays the worker's measurements, because pytest-benchmark accepts times only from a timer."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def device_time(self) -> float:
        return self._seconds

    def replay(self, result: Result, benchmark: Any) -> None:
        """Records each repetition of `result` as one round of `benchmark`."""
        repetitions = iter(result.repetitions)

        def reset_clock() -> None:
            self._seconds = 0.0

        def advance_clock() -> None:
            self._seconds = next(repetitions).seconds

        benchmark.cprofile = None  # there is nothing to profile in this process
        benchmark.pedantic(advance_clock, setup=reset_clock, rounds=len(result.repetitions))


_clock = _ReplayClock()


class KernelBenchmark:
    def __init__(self, supervisor: Supervisor, benchmark: Any) -> None:
        self._supervisor, self._benchmark = supervisor, benchmark

    def __call__(
        self,
        problem: Problem,
        implementation: str | Prepare = "tcbench",
        *,
        place: ExecutionTarget = "gpu",
        baseline: bool = True,
    ) -> Result:
        """Verifies and times one case. An incorrect output fails the test, and an unsupported case skips it.

        Args:
            problem: The problem to solve.
            implementation: The name of a registered implementation, or a `prepare` function.
            place: The execution target of an unregistered `prepare` function, such as "gpu" or "cpu".
            baseline: Whether to measure the problem's baseline too, which adds the `speedup` counter.

        Returns:
            The case's `Result`.

        Raises:
            UsageError: The problem's family has no implementation of that name.
        """
        __tracebackhide__ = True
        from tcbench.catalog import add_baseline_cases

        case = _resolve_case(problem, implementation, place)
        result, *_ = self._supervisor.measure(add_baseline_cases([case]) if baseline else [case])
        if result.status == "skipped":
            pytest.skip(result.message)
        if result.status == "error":
            # Failing inside pytest-benchmark's fixture suppresses its warning about an unused fixture.
            self._benchmark.disabled = True
            self._benchmark(pytest.fail, f"{result.name}: {result.message}", pytrace=False)
        machine = self._supervisor.machine
        properties = {"case": result.name, "gpu": machine.gpu.get("gpu", "none"), "timer": machine.timer}
        self._benchmark.extra_info.update(properties, label=result.label, **result.counters)
        self._benchmark.group = self._benchmark.group or f"{problem.family}/{problem.description}"
        _clock.replay(result, self._benchmark)
        return result


def _resolve_case(problem: Problem, implementation: str | Prepare, place: ExecutionTarget) -> Case:
    from tcbench.common.errors import UsageError
    from tcbench.core.implementation import Case, Implementation, list_cases

    cases = list_cases(problem)
    for case in cases:
        if implementation in (case.implementation.name, case.implementation.prepare):
            return case
    if isinstance(implementation, str):
        known_names = ", ".join(case.implementation.name for case in cases)
        raise UsageError(
            f"{problem.family} has no implementation named {implementation!r}; choose from {known_names}"
        )
    name = getattr(implementation, "__name__", "unnamed")
    return Case(problem, Implementation(name, (problem.family,), implementation, place))


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tcbench").addoption(
        "--tcbench-require-gpu", action="store_true", help="fail instead of skipping if there is no GPU"
    )


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.pluginmanager.has_plugin("benchmark"):
        return
    for item in items:
        if "benchmark_kernel" in getattr(item, "fixturenames", ()):
            # pytest-benchmark reads only the closest marker, so this one copies the user's options.
            marker = item.get_closest_marker("benchmark")
            options = {**(marker.kwargs if marker else {}), "timer": _clock.device_time}
            item.add_marker(pytest.mark.benchmark(**options), append=False)


@pytest.fixture(scope="session")
def tcbench_settings() -> Settings:
    """Returns the `Settings` of `benchmark_kernel`. Override it in the root conftest.py."""
    from tcbench.core.settings import Settings

    return Settings()


@pytest.fixture(scope="session")
def _tcbench_supervisor(pytestconfig: pytest.Config, tcbench_settings: Settings) -> Iterator[Supervisor]:
    from tcbench.measure.supervisor import Supervisor

    require_gpu = tcbench_settings.require_gpu or pytestconfig.getoption("tcbench_require_gpu")
    with Supervisor(replace(tcbench_settings, require_gpu=require_gpu)) as supervisor:
        yield supervisor


@pytest.fixture
def benchmark_kernel(
    request: pytest.FixtureRequest, _tcbench_supervisor: Supervisor, benchmark: Any
) -> KernelBenchmark:
    """Returns a `KernelBenchmark`. Call it once per test, instead of `benchmark`."""
    if "timer" not in getattr(request.node.get_closest_marker("benchmark"), "kwargs", {}):
        pytest.fail(
            "benchmark_kernel must be a test parameter: requested dynamically, it cannot set the timer"
        )
    if request.config.getoption("importmode") == "importlib":
        import cloudpickle

        cloudpickle.register_pickle_by_value(request.module)  # the worker cannot import it
    return KernelBenchmark(_tcbench_supervisor, benchmark)
