"""One problem's cases, side by side: prepare, verify, time and check each call, record."""

import random
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from tcbench.common.errors import Unsupported, VerificationError
from tcbench.common.log import create_logger
from tcbench.core.implementation import Arrays, Call, Case, Prepared
from tcbench.core.result import Result
from tcbench.measure.buffers import Buffers
from tcbench.measure.checked_calls import CheckedCalls, Inputs
from tcbench.measure.environment import Environment
from tcbench.measure.sampling import Sampler
from tcbench.measure.timer import HostTimer, Timer, Timing

# For each tuning round: how many of the fastest candidates so far run, and their sample count.
_TUNING_ROUNDS = ((None, 2), (4, 4), (2, 8))
_TUNING_CUTOFF = 1.1  # tuning stops once the second candidate is this much slower
# A case that is this much slower on each of a few unrelated inputs is timed again, on such inputs only.
_MAX_SLOWDOWN, _SINGLE_SAMPLE_NOISE_SECONDS, _UNRELATED_SAMPLE_COUNT = 1.2, 3e-6, 3


class Watchdog(Protocol):
    def set_active_case(self, index: int | None) -> None:
        """Sets the case to which a crash or a timeout is attributed from now on; None for shared work."""

    def send_heartbeat(self) -> None:
        """Reports progress, which restarts the timeout."""


class GpuLost(Exception):
    """A fault has corrupted the CUDA context, so the worker must be replaced."""


@dataclass(eq=False)
class _CaseState:
    """The state of a case during its measurement."""

    index: int
    case: Case
    result: Result | None = None  # set early if the case is skipped or fails
    candidates: list[tuple[str, Call]] = field(default_factory=list)  # the selected one comes first
    error: float = 0.0
    host_timer: HostTimer = field(default_factory=HostTimer)
    exploits_signs: bool = False  # it is faster on sign changes of earlier values than on unrelated ones

    @property
    def is_on_gpu(self) -> bool:
        return self.case.implementation.place == "gpu"


def measure_problem(cases: Sequence[Case], environment: Environment, watchdog: Watchdog) -> list[Result]:
    """Returns a result for each of `cases`, which share one problem."""
    # Looking for patches takes milliseconds, so it is done after each step only once one has been found.
    undo_patches = environment.guard.undo_patches
    try:
        results = _measure_once(cases, environment, watchdog, undo_patches=list)
    except Exception:
        if not undo_patches():
            raise
    else:
        if not undo_patches():
            return results
    return _measure_once(cases, environment, watchdog, undo_patches)


def _measure_once(
    cases: Sequence[Case], environment: Environment, watchdog: Watchdog, undo_patches: Callable[[], list[str]]
) -> list[Result]:
    states = [_CaseState(index, case) for index, case in enumerate(cases)]
    reasons = environment.find_skip_reasons(cases[0].problem)
    for state in states:
        if reason := reasons.get(state.case.implementation.place):
            state.result = Result(state.case, "skipped", reason)
    if running := [state for state in states if not state.result]:
        _ProblemRun(running, environment, watchdog, undo_patches, fits_on_gpu="gpu" not in reasons).run()
    return [state.result for state in states if state.result]


class _ProblemRun:
    def __init__(
        self,
        states: list[_CaseState],
        environment: Environment,
        watchdog: Watchdog,
        undo_patches: Callable[[], list[str]],
        fits_on_gpu: bool,
    ) -> None:
        self._undo_patches = undo_patches
        self._states, self._environment, self._watchdog = states, environment, watchdog
        self._problem, self._settings = states[0].case.problem, environment.settings
        self._log = create_logger(self._settings.log_level)
        # The GPU generates inputs and references whenever they fit, even if all cases run on the CPU.
        gpu = environment.gpu if fits_on_gpu else None
        buffers = gpu.create_buffers(self._problem) if gpu else Buffers(self._problem)
        self._inputs = Inputs(self._problem, buffers, self._settings.seed)

    def run(self) -> None:
        roofline_seconds = (
            self._environment.gpu.peaks.compute_roofline_seconds(self._problem)
            if self._environment.gpu
            else None
        )
        self._load_seeded(self._problem.timed_pattern)
        self._run_step(self._prepare_case)
        self._run_step(self._rank_candidates)
        self._verify_before_timing()
        samplers = self._sample_cases(self._list_unfinished())
        if exploiters := self._find_sign_exploiters(samplers):
            samplers |= self._sample_cases(exploiters)
        self._run_step(lambda state: self._check_arithmetic_rate(state, samplers[state.index]))
        self._record_results(samplers, roofline_seconds)

    def _list_unfinished(self) -> list[_CaseState]:
        return [state for state in self._states if not state.result]

    def _run_step(self, step: Callable[[_CaseState], object], states: list[_CaseState] | None = None) -> None:
        """Runs `step` on each unfinished case. A failure ends only that case."""
        for state in self._states if states is None else states:
            if not state.result:
                with self._isolate_failure(state):
                    step(state)
        self._watchdog.set_active_case(None)

    @contextmanager
    def _isolate_failure(self, state: _CaseState) -> Iterator[None]:
        self._watchdog.set_active_case(state.index)
        try:
            try:
                yield
            finally:
                if patched := self._undo_patches():
                    raise VerificationError(f"replaced {', '.join(patched)}, which the harness uses")
            self._synchronize()
        except Unsupported as reason:
            state.result = Result(state.case, "skipped", str(reason))
        except Exception as error:
            self._log.debug("case failed", case=state.case.name, trace=traceback.format_exc())
            message = (
                str(error) if isinstance(error, VerificationError) else f"{type(error).__name__}: {error}"
            )
            state.result = Result(state.case, "error", message)
            try:
                self._restore_buffers()
            except Exception as fault:
                raise GpuLost(f"the GPU faulted: {fault}") from error

    def _synchronize(self) -> None:
        if self._environment.gpu:
            self._environment.gpu.synchronize()

    def _restore_buffers(self) -> None:
        self._synchronize()
        self._inputs.buffers.restore()
        self._synchronize()

    def _load_seeded(self, pattern: str) -> None:
        """This is shared work, so a failure is attributed to no single case."""
        with self._inputs.buffers.stream:
            self._inputs.load_seeded(pattern)
            # Only a reference that serves many calls may exist before the first: see `CheckedCalls`.
            if self._inputs.uses_signs:
                self._inputs.get_expected(None)
        self._synchronize()

    def _create_hooks(self, state: _CaseState, pattern: str | None = None) -> CheckedCalls:
        return CheckedCalls(
            self._inputs,
            state.case.implementation,
            self._watchdog.send_heartbeat,
            pattern,
            state.exploits_signs,
        )

    def _prepare_case(self, state: _CaseState) -> None:
        hooks = self._create_hooks(state)
        hooks.stage_inputs()
        self._synchronize()
        arrays = Arrays(settings=self._settings, **self._inputs.buffers.get_arrays(not state.is_on_gpu))
        prepared = state.case.implementation.prepare(self._problem, arrays)
        if not isinstance(prepared, Prepared):
            prepared = Prepared({"": prepared})
        if not prepared.candidates or not all(map(callable, prepared.candidates.values())):
            raise TypeError("an implementation must return the call to time")
        state.candidates = list(prepared.candidates.items())
        self._synchronize()
        hooks.verify_preparation()

    def _rank_candidates(self, state: _CaseState) -> None:
        """Sorts the fastest first. These samples are not reported, so selection does not bias the result."""
        for candidate_count, samples in _TUNING_ROUNDS:
            if len(state.candidates) == 1:
                return
            seconds = {}
            for label, call in state.candidates[:candidate_count]:
                with self._drop_if_incorrect(state, label):
                    seconds[label] = self._time_call(state, samples, call).seconds
            # Those that were not timed keep their order, behind the others.
            state.candidates.sort(key=lambda candidate: seconds.get(candidate[0], float("inf")))
            if len(seconds) > 1 and sorted(seconds.values())[1] > _TUNING_CUTOFF * min(seconds.values()):
                return

    @contextmanager
    def _drop_if_incorrect(self, state: _CaseState, label: str) -> Iterator[None]:
        """The last candidate's failure is the case's."""
        try:
            yield
        except VerificationError as incorrect:
            if len(state.candidates) == 1:
                raise
            state.candidates = [candidate for candidate in state.candidates if candidate[0] != label]
            self._log.info("candidate rejected", case=state.case.name, candidate=label, why=str(incorrect))
            self._restore_buffers()

    def _verify_before_timing(self) -> None:
        """The next fastest replaces an incorrect candidate, and must then pass on every input pattern."""
        unverified = self._list_unfinished()
        while unverified:
            chosen = {state: state.candidates[0] for state in unverified}
            for pattern in (self._problem.timed_pattern, *self._problem.input_patterns):
                if remaining := [e for e in unverified if not e.result and e.candidates[0] is chosen[e]]:
                    self._load_seeded(pattern)
                    self._run_step(partial(self._verify_pattern, pattern), remaining)
            unverified = [e for e in unverified if not e.result and e.candidates[0] is not chosen[e]]

    def _verify_pattern(self, pattern: str, state: _CaseState) -> None:
        label, call = state.candidates[0]
        hooks = self._create_hooks(state, pattern)
        with self._drop_if_incorrect(state, label):
            timer, call = self._select_timer(state, call)
            timer.run_once(call, hooks)
            if pattern == self._problem.timed_pattern:
                state.error = hooks.error

    def _time_call(self, state: _CaseState, iterations: int, call: Call | None = None) -> Timing:
        timer, call = self._select_timer(state, call or state.candidates[0][1])
        return timer.time(call, iterations, self._create_hooks(state))

    def _select_timer(self, state: _CaseState, call: Call) -> tuple[Timer, Call]:
        """Returns the timer, and the call as it must be made under that timer."""
        # Device timestamps would miss the host's part of a transfer.
        if self._environment.gpu and state.is_on_gpu and not self._problem.has_host_operands:
            return self._environment.gpu.timer, call
        is_on_cpu = state.case.implementation.place == "cpu"
        return state.host_timer, call if is_on_cpu else partial(self._call_and_synchronize, call)

    def _call_and_synchronize(self, call: Call) -> object:
        returned = call()
        self._synchronize()
        return returned

    def _find_sign_exploiters(self, samplers: dict[int, Sampler]) -> list[_CaseState]:
        """A kernel could recover the signs and apply them to a cached answer, which new values expose."""

        def time_unrelated_values(state: _CaseState) -> None:
            timer, call = self._select_timer(state, state.candidates[0][1])
            if timer.run_once(call, self._create_hooks(state)) <= (
                _MAX_SLOWDOWN * samplers[state.index].median_seconds + _SINGLE_SAMPLE_NOISE_SECONDS
            ):
                suspects.remove(state)

        suspects = self._list_unfinished() if self._inputs.uses_signs else []
        for _ in range(_UNRELATED_SAMPLE_COUNT):
            self._inputs.expire()
            self._run_step(time_unrelated_values, list(suspects))
        for state in suspects:
            state.exploits_signs = True
            self._log.info("slower on unrelated values: timing it on those", case=state.case.name)
        return suspects

    def _check_arithmetic_rate(self, state: _CaseState, sampler: Sampler) -> None:
        if not self._environment.gpu or not state.is_on_gpu:
            return
        peaks = self._environment.gpu.peaks
        seconds = sampler.median_seconds
        peaks.require_possible_time(self._problem, seconds)
        if seconds < (arithmetic_seconds := peaks.compute_arithmetic_seconds(self._problem) or 0):
            self._log.warning(
                "faster than the measured arithmetic peak: it needs fewer operations, or skips some",
                case=state.case.name,
                share_of_peak=f"{arithmetic_seconds / seconds:.0%}",
            )

    def _sample_cases(self, states: list[_CaseState]) -> dict[int, Sampler]:
        """Each round takes one repetition of every case, so that drift affects all of them equally."""
        if self._environment.gpu:
            self._environment.gpu.warn_of_other_processes()
        samplers = {
            e.index: Sampler(e.case.name, partial(self._time_call, e), self._settings) for e in states
        }

        order = random.Random(self._settings.seed)
        for _ in range(self._settings.repetitions):
            if self._settings.shuffle:
                order.shuffle(states)
            self._run_step(lambda state: samplers[state.index].repeat(), states)
        return samplers

    def _record_results(self, samplers: dict[int, Sampler], roofline_seconds: float | None) -> None:
        results = {
            state.index: Result(
                state.case,
                "ok",
                repetitions=tuple(samplers[state.index].repetitions),
                warmups=tuple(samplers[state.index].warmups),
                error=state.error,
                roofline_seconds=roofline_seconds,
                label=state.candidates[0][0],
                throttle_reasons=tuple(sorted(samplers[state.index].throttle_reasons)),
            )
            for state in self._list_unfinished()
        }
        baselines = (r for r in results.values() if r.case.implementation.name == self._problem.baseline)
        baseline_seconds = next((baseline.seconds for baseline in baselines), None)
        for state in self._list_unfinished():
            state.result = replace(results[state.index], baseline_seconds=baseline_seconds)
