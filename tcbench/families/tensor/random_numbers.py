"""The RANDOM family. An output is verified against its distribution's support and moments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod, sqrt
from typing import Any, override

from tcbench.common.dtypes import Array, ArrayModule
from tcbench.common.errors import VerificationError
from tcbench.core.implementation import Call
from tcbench.core.problem import Expected, Operand
from tcbench.families.tensor.problem import Function, OperationSpec, TensorProblem

PROBABILITY = 0.25
_MAX_STANDARD_ERRORS = 7
_MOMENT_NAMES = ("mean", "second moment", "third moment", "fourth moment")
_VARIANTS_AND_DTYPES = ("contiguous",), ("fp32", "fp64")


@dataclass(frozen=True)
class DistributionSpec(OperationSpec):
    """Its functions take a generator after the output."""

    compute_moment: Callable[[int], float]  # the raw moment of a given order
    project_to_support: Function


def _fill_uniform(xp: ArrayModule, out: Array, generator: Any) -> None:
    generator.random(out.shape, out.dtype, out)


def _fill_bernoulli(xp: ArrayModule, out: Array, generator: Any) -> None:
    xp.less(generator.random(out.shape, out.dtype), PROBABILITY, out=out)


_DISTRIBUTIONS = {
    "uniform": DistributionSpec(
        _fill_uniform,
        lambda torch, out, generator: out.uniform_(generator=generator),
        *_VARIANTS_AND_DTYPES,
        compute_moment=lambda power: 1 / (power + 1),
        project_to_support=lambda xp, values: values.clip(0.0, 1.0),
    ),
    "normal": DistributionSpec(
        lambda xp, out, generator: generator.standard_normal(out.shape, out.dtype, out),
        lambda torch, out, generator: out.normal_(generator=generator),
        *_VARIANTS_AND_DTYPES,
        compute_moment=lambda power: 0 if power % 2 else prod(range(1, power, 2)),
        project_to_support=lambda xp, values: values.clip(-9.0, 9.0),
    ),
    "bernoulli": DistributionSpec(
        _fill_bernoulli,
        lambda torch, out, generator: out.bernoulli_(PROBABILITY, generator=generator),
        *_VARIANTS_AND_DTYPES,
        compute_moment=lambda power: PROBABILITY,
        project_to_support=lambda xp, values: values > 0.5,
    ),
}


@dataclass(frozen=True)
class Random(TensorProblem[DistributionSpec]):
    """Fills `out` with independent values: uniform from 0 to 1, standard normal, or 1 with `PROBABILITY`."""

    FAMILY, TABLE = "RANDOM", _DISTRIBUTIONS

    @cached_property
    @override
    def operands(self) -> Mapping[str, Operand]:
        return {"out": Operand.contiguous(self.data_type, self.shape, "output")}

    @override
    def bind_call(self, function: Function, library: Any, operands: Sequence[Array]) -> Call:
        """Also checks that a seed reproduces its values, since seeding is too slow for the timed call."""
        (out,) = operands

        def make_seeded_call() -> Call:
            if library.__name__ == "torch":
                return partial(function, library, out, library.Generator(out.device).manual_seed(1))
            return partial(function, library, out, library.random.default_rng(1))

        make_seeded_call()()
        first_values = out * 1
        (call := make_seeded_call())()
        if (first_values != out).any():
            raise VerificationError("the same seed produced different values")
        return call

    @override
    def generate_inputs(self, pattern: str, xp: ArrayModule, rng: Any) -> Mapping[str, Array]:
        return {}

    @override
    def compute_expected(
        self, pattern: str, xp: ArrayModule, inputs: Mapping[str, Array]
    ) -> Mapping[str, Expected]:
        compute_moment, n = self.spec.compute_moment, self.element_count

        def make_expected_mean(compute_term: Function, mean: float, variance: float, power: int) -> Expected:
            # The second term covers small samples, in which one outlier can dominate the mean.
            bound = sqrt(variance) * (_MAX_STANDARD_ERRORS / sqrt(n) + 2 * 3**power / n)
            return Expected(float(mean), bound, derive=lambda outputs: compute_term(outputs["out"]).sum() / n)

        def compute_support_error(outputs: Mapping[str, Array]) -> Array:
            return outputs["out"] - self.spec.project_to_support(xp, outputs["out"])

        expected = {"out": Expected(0.0, 0.0, derive=compute_support_error)}
        for power, name in enumerate(_MOMENT_NAMES, start=1):
            variance = compute_moment(2 * power) - compute_moment(power) ** 2
            expected[f"the {name}"] = make_expected_mean(
                partial(pow, exp=float(power)), compute_moment(power), variance, power
            )
        if n > 1:
            variance = 3 * (
                compute_moment(2) ** 2 - compute_moment(1) ** 4
            )  # each product shares a factor with two others
            adjacent_product = make_expected_mean(
                lambda x: x * xp.roll(x, 1), compute_moment(1) ** 2, variance, 2
            )
            expected["the mean product of adjacent elements"] = adjacent_product
        return expected
