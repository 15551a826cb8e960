"""Gives every call of a problem's implementations its inputs, and checks every call's outputs."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, override

import numpy as np

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.common.errors import VerificationError
from tcbench.core.implementation import Allocated, Call, Implementation, ToleranceAdjuster
from tcbench.core.problem import Expected, Problem
from tcbench.measure.allocated_outputs import store_outputs
from tcbench.measure.buffers import Buffers
from tcbench.measure.signs import count_calls_per_reference, generate_key
from tcbench.measure.timer import CallHooks
from tcbench.measure.verification import verify_all_outputs

_MAX_BATCH_CALLS, _MAX_BATCH_BYTES = 256, 32 * 2**20


@cache
def _get_unseeded_generator(xp: ArrayModule) -> Any:
    """Independent of the run's seed, so that answers saved by an earlier run are of no use."""
    return xp.random.default_rng()


@dataclass(eq=False)
class _InputSet:
    """Generated values of one input pattern, and their reference once that is computed."""

    pattern: str
    is_seeded: bool
    remaining_calls: int  # that sign changes can still give new values
    expected: Mapping[str, Expected] | None = None


class Inputs:
    """Generates the values in a problem's buffers, and computes their references. The caller makes the
    buffers' stream current."""

    def __init__(self, problem: Problem, buffers: Buffers, seed: int) -> None:
        self.problem, self.buffers, self._seed = problem, buffers, seed
        self._calls_per_reference = count_calls_per_reference(problem)
        self.uses_signs = self._calls_per_reference > 1
        self._seeded_timed = _InputSet(problem.timed_pattern, True, self._calls_per_reference - 1)
        self._loaded: _InputSet | None = None
        self._adjusted: tuple[ToleranceAdjuster, Mapping[str, Expected]] | None = None

    @property
    def pattern(self) -> str:
        assert self._loaded
        return self._loaded.pattern

    def load_seeded(self, pattern: str) -> None:
        """The same values in every run with this seed."""
        if not (self._loaded and self._loaded.is_seeded and self._loaded.pattern == pattern):
            self._load_input_set(
                self._seeded_timed if pattern == self.problem.timed_pattern else _InputSet(pattern, True, 0)
            )

    def load_unseen(self) -> int:
        """Returns the key of the signs with which the loaded values are new to every implementation."""
        if self._seeded_timed.remaining_calls:
            self.load_seeded(self.problem.timed_pattern)
        elif not (self._loaded and self._loaded.remaining_calls):
            self._seeded_timed.expected = None
            self._load_input_set(_InputSet(self.problem.timed_pattern, False, self._calls_per_reference))
        assert self._loaded
        self._loaded.remaining_calls -= 1
        return generate_key() if self.uses_signs else 0

    def expire(self) -> None:
        """The next unseen values are generated anew, and are not sign changes of earlier ones."""
        self._seeded_timed.remaining_calls = 0
        self._loaded = None

    def save_state(self) -> Callable[[], None]:
        """Returns a function that makes the present values the loaded ones again, without staging them."""
        input_set, snapshot = self._loaded, self.buffers.save_snapshot()

        def load_state() -> None:
            if input_set is not self._loaded:
                self._loaded, self._adjusted = input_set, None
            self.buffers.load_snapshot(snapshot)

        return load_state

    def get_expected(self, adjust_tolerance: ToleranceAdjuster | None) -> Mapping[str, Expected]:
        """The reference of the loaded values, with an implementation's tolerance."""
        assert self._loaded
        if self._loaded.expected is None:
            expected = self.problem.compute_expected(
                self.pattern, self.buffers.xp, self.buffers.read_inputs()
            )
            self._loaded.expected = self._arrange_expected(expected)
        if adjust_tolerance is None:
            return self._loaded.expected
        if not self._adjusted or self._adjusted[0] is not adjust_tolerance:
            self._adjusted = None
            expected = {
                name: adjust_tolerance(self.problem, self.pattern, e)
                for name, e in self._loaded.expected.items()
            }
            self._adjusted = adjust_tolerance, self._arrange_expected(expected)
        return self._adjusted[1]

    def _arrange_expected(self, expected: Mapping[str, Expected]) -> Mapping[str, Expected]:
        is_reused = self.uses_signs and self.pattern == self.problem.timed_pattern
        return self.buffers.arrange_expected(expected) if is_reused else expected

    def _load_input_set(self, input_set: _InputSet) -> None:
        self._loaded = self._adjusted = None
        xp = self.buffers.xp
        if input_set.is_seeded:
            seed = np.random.SeedSequence([self._seed, 0, *input_set.pattern.encode()]).generate_state(1)[0]
            generator = xp.random.default_rng(int(seed))
        else:
            generator = _get_unseeded_generator(xp)
        self.buffers.load(self.problem.generate_inputs(input_set.pattern, xp, generator))
        self._loaded = input_set


class _PendingCall(NamedTuple):
    """A call of a batch on the host, with copies of its operands before and after it."""

    inputs: list[Array]
    results: list[Array]
    load_state: Callable[[], None]
    shared_expected: Mapping[str, Expected] | None


def _copy_arrays(sources: list[Array], targets: list[Array]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target[...] = source


class CheckedCalls(CallHooks):
    """Raises `VerificationError` after an incorrect call.

    With a `pattern`, the calls get its seeded values, and `error` is the last one's relative error. Without,
    each gets new values of the timed pattern: by sign changes where possible, unless `always_regenerates`.
    """

    def __init__(
        self,
        inputs: Inputs,
        implementation: Implementation,
        report_progress: Callable[[], None],
        pattern: str | None = None,
        always_regenerates: bool = False,
    ) -> None:
        self._inputs, self._buffers, self._pattern = inputs, inputs.buffers, pattern
        self._adjust_tolerance, self._on_host = implementation.adjust_tolerance, implementation.place != "gpu"
        self._report_progress = report_progress
        self._always_regenerates = always_regenerates
        self._key = 0
        self._shared_expected: Mapping[str, Expected] | None = None
        self._outputs: dict[str, Array] | None = None
        self.error = 0.0

    @override
    def generate_inputs(self) -> None:
        self._report_progress()
        with self._buffers.stream:
            if self._pattern:
                self._inputs.load_seeded(self._pattern)
                return
            if self._always_regenerates:
                self._inputs.expire()
            self._key = self._inputs.load_unseen()
            # Any other reference is computed after the call, so that no memory holds the answer during it.
            if self._inputs.uses_signs:
                self._shared_expected = self._inputs.get_expected(self._adjust_tolerance)

    @override
    def stage_inputs(self) -> None:
        with self._buffers.stream:
            self._buffers.stage(self._key, self._on_host)

    @override
    def run_host_calls(self, call: Call, max_count: int) -> None:
        """A check would empty the CPU's caches and let the call's threads sleep. So a batch's inputs are
        generated first and its outputs checked last, with only copies between the calls."""
        operands = self._buffers.list_host_values() if self._on_host else []
        batch_bytes = sum(operand.size for operand in operands)
        count = min(max_count, _MAX_BATCH_CALLS, _MAX_BATCH_BYTES // batch_bytes if operands else 1)
        if count < 2:
            return super().run_host_calls(call, max_count)

        pending = deque(self._stage_pending_call(operands) for _ in range(count))
        for each in pending:
            self._report_progress()
            _copy_arrays(each.inputs, operands)
            self._store_allocated(call())
            _copy_arrays(operands, each.results)
        while pending:
            each = pending.popleft()  # frees the previous reference
            self._report_progress()
            _copy_arrays(each.results, operands)
            with self._buffers.stream:
                each.load_state()
            self._shared_expected = each.shared_expected
            self.capture_outputs(None)
            self.verify_outputs()
        return None

    def _stage_pending_call(self, operands: list[Array]) -> _PendingCall:
        self.generate_inputs()
        self.stage_inputs()
        inputs, results = ([operand.copy() for operand in operands] for _ in range(2))
        with self._buffers.stream:
            return _PendingCall(inputs, results, self._inputs.save_state(), self._shared_expected)

    @override
    def list_operand_storage(self) -> Iterable[Array]:
        return self._buffers.storage.values()

    @override
    def restore_updated(self) -> bool:
        self._report_progress()
        self._buffers.restore_updated()
        return any(operand.role == "updated" for operand in self._inputs.problem.operands.values())

    @override
    def capture_outputs(self, returned: object) -> None:
        self._store_allocated(returned)
        with self._buffers.stream:
            self._outputs = self._buffers.capture(self._on_host, self._shared_expected)

    def _store_allocated(self, returned: object) -> None:
        if type(returned) is Allocated:
            with self._buffers.stream:
                store_outputs(returned, self._buffers.stream)

    @override
    def verify_outputs(self) -> None:
        outputs, self._outputs = self._outputs, None
        with self._buffers.stream:
            verdict = self._buffers.read_verdict()
            if outputs is None:
                if verdict:
                    return
                outputs = self._buffers.read_outputs()
            if not verdict:
                self._require_no_illegal_write()
            try:
                self.error = verify_all_outputs(
                    outputs, self._inputs.get_expected(self._adjust_tolerance), self._buffers.xp
                )
            except VerificationError as incorrect:
                inputs = f"{self._pattern} inputs" if self._pattern else "a timed call's inputs"
                raise VerificationError(f"incorrect output on {inputs}: {incorrect}") from None
        if verdict is False:
            raise VerificationError("wrote to its operands after the call had ended")

    def verify_preparation(self) -> None:
        """`prepare` may write the outputs, and nothing else."""
        with self._buffers.stream:
            self._buffers.capture(self._on_host, None)
            if not self._buffers.read_verdict():
                self._require_no_illegal_write()

    def _require_no_illegal_write(self) -> None:
        if illegal_write := self._buffers.find_illegal_write():
            raise VerificationError(illegal_write)
