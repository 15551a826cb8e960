"""Fits the constants of tcbench/gemm/hopper/cost_model.py to measured times.

    python bench/fit_tilings.py measure times.jsonl --seed 7 --shapes more.csv    # on a Hopper GPU
    python bench/fit_tilings.py fit times.jsonl                                   # anywhere

`measure` generates random shapes. For each, it verifies and times the tilings with the lowest estimates, and
the best tiling of each other category. Do not use the seed of the `random` suite, which is the held-out set.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict, astuple, fields
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from tcbench.core.implementation import Arrays
from tcbench.core.settings import Settings
from tcbench.cuda.compiler import start_compiling
from tcbench.cuda.device import Gpu
from tcbench.families.gemm.problem import Gemm
from tcbench.families.gemm.random_shapes import generate_shapes
from tcbench.families.gemm.shapes import Shape
from tcbench.gemm.hopper import planner
from tcbench.gemm.hopper.candidates import Candidate
from tcbench.gemm.hopper.cost_model import Costs, estimate_total_time_us
from tcbench.gemm.hopper.planner import Choice
from tcbench.gemm.hopper.tiling import Tiling
from tcbench.gemm.layout import GemmLayout
from tcbench.gemm.precisions import HGEMM, SGEMM
from tcbench.measure.device_buffers import DeviceBuffers
from tcbench.measure.environment import GpuEnvironment
from tcbench.measure.verification import verify_array
from tcbench.shape_files.reader import read_shapes

TOP_CHOICE_COUNT, MAX_CATEGORIES, MAX_ESTIMATE_RATIO = 5, 10, 1.2
GENERATION_COUNT, POPULATION_SIZE = 50, 1000
SOFTMIN_EXPONENT = 100  # the larger, the more weight the choice with the lowest estimate has
LARGE_REGRET = 0.06  # a regret of this size has double weight
FACTOR_SUFFIX = "_factor"  # the fields of Costs with this suffix must be at least 1

Measurements = list[tuple[Gpu, list[tuple[Choice, float]]]]


def generate_problems(seed: int, count: int, files: list[Path]) -> Iterator[Gemm]:
    shapes_by_class = generate_shapes(seed, count)
    for file in files:
        shapes_by_class[str(file)] = [shape for shape in read_shapes(file) if isinstance(shape, Shape)]
    for name, shapes in shapes_by_class.items():
        for shape in shapes if name != "batched" else ():
            assert shape.k
            yield Gemm(shape.m, shape.n, shape.k, shape.trans or "NT", 1, SGEMM if name == "fp32" else HGEMM)


def select_choices(problem: Gemm, gpu: Gpu) -> list[Choice]:
    """Returns the top choices, and the best of each category (tiling without tile_n) if it is close."""
    ranked = planner.rank_choices(problem.layout, gpu)
    best_by_category: dict[object, Choice] = {}
    for choice in ranked:
        if estimate_total_time_us(choice, gpu) < MAX_ESTIMATE_RATIO * estimate_total_time_us(ranked[0], gpu):
            best_by_category.setdefault((choice[0].tiling._replace(tile_n=0), len(choice)), choice)
    return list(
        dict.fromkeys([*ranked[:TOP_CHOICE_COUNT], *list(best_by_category.values())[:MAX_CATEGORIES]])
    )


def measure_times(gemms: list[Gemm], output_path: Path) -> None:
    environment = GpuEnvironment(Settings())
    cupy, gpu = environment.cupy, environment.gpu
    plans = {
        gemm: {choice: planner.plan_choice(choice, gemm.layout, gpu) for choice in select_choices(gemm, gpu)}
        for gemm in gemms
    }
    kernels = (
        kernel
        for plans_by_choice in plans.values()
        for plan in plans_by_choice.values()
        for kernel in plan.kernels
    )
    for compilation in start_compiling({kernel.source for kernel in kernels}, gpu.architecture):
        compilation.result()
    with output_path.open("w") as file:
        for gemm, plans_by_choice in plans.items():
            buffers = DeviceBuffers(gemm)
            buffers.load(gemm.generate_inputs("normal", cupy, cupy.random.default_rng(0)))
            buffers.stage()
            expected = gemm.compute_expected("normal", cupy, buffers.read_inputs())["c"]
            binding = gemm.bind(Arrays(**buffers.get_arrays()))
            times = []
            for choice, plan in plans_by_choice.items():
                sample_count = 4 if gemm.flops < 2e10 else 2 if gemm.flops < 2e11 else 1
                plan.launch(binding)
                verify_array(f"c of {plan.label}", buffers.read_outputs()["c"], expected, cupy)
                assert not buffers.find_illegal_write(), plan.label
                seconds = environment.timer.time(partial(plan.launch, binding), sample_count).seconds
                regions = [_serialize_candidate(candidate) for candidate in choice]
                times.append([regions, 1e6 * seconds])
            shape = [gemm.m, gemm.n, gemm.k, gemm.trans, gemm.family]
            print(json.dumps({"gpu": asdict(gpu), "shape": shape, "times": times}), file=file, flush=True)


def read_times(files: list[Path]) -> Measurements:
    measurements = []
    for record in (json.loads(line) for file in files for line in file.read_text().splitlines()):
        (m, n, k, trans, family), gpu = record["shape"], Gpu(**record["gpu"])
        gemm = Gemm(m, n, k, trans, precision=SGEMM if family == "SGEMM" else HGEMM)
        deserialize = partial(_deserialize_candidate, planner.compute_aligned_layout(gemm.layout))
        times = [(tuple(starmap(deserialize, regions)), time) for regions, time in record["times"]]
        measurements.append((gpu, times))
    return measurements


def _serialize_candidate(candidate: Candidate) -> tuple[Tiling, bool, int, int]:
    layout = candidate.untransposed_layout
    return candidate.tiling, candidate.is_transposed, layout.m, layout.n


def _deserialize_candidate(
    layout: GemmLayout, tiling: list[Any], is_transposed: bool, m: int, n: int
) -> Candidate:
    region_layout = layout.resize_output(m, n)
    return Candidate(
        Tiling(*tiling), is_transposed, region_layout.transposed if is_transposed else region_layout
    )


def compute_losses(measurements: Measurements, costs: Costs) -> tuple[Any, Any, Any]:
    """Returns the regret of the selected choice, the expected regret under a softmin, and the model error.

    All are logarithms of time ratios. Each field of `costs` is an array. Each result has a row for each
    shape, and a column for each element of those arrays.
    """
    regrets, expected_regrets, errors = [], [], []
    for gpu, times in measurements:
        estimates = np.array([estimate_total_time_us(choice, gpu, costs) for choice, _ in times])
        actual = np.array([[time] for _, time in times])
        regret = np.log(actual / actual.min())
        likelihood = (estimates.min(axis=0) / estimates) ** SOFTMIN_EXPONENT
        regrets.append(regret[estimates.argmin(axis=0), 0])
        expected_regrets.append(
            (likelihood * regret * (1 + regret / LARGE_REGRET)).sum(axis=0) / likelihood.sum(axis=0)
        )
        layout = times[0][0][0].aligned_layout
        if layout.follows_packing or layout.precision == SGEMM:  # the estimate excludes the first kernel
            estimates += (actual - estimates).mean(axis=0)
        error = np.log(estimates.clip(0.1) / actual)
        errors.append(np.abs(error - 0.8 * error.mean(axis=0)).mean(axis=0))
    return np.array(regrets), np.array(expected_regrets), np.array(errors)


def fit_costs(files: list[Path]) -> None:
    """Uses the cross-entropy method: each generation is sampled around the elite of the previous one."""
    measurements, rng = read_times(files), np.random.default_rng(0)
    mean = start = np.log(astuple(Costs()))
    lower_bounds = np.array(
        [0.0 if field.name.endswith(FACTOR_SUFFIX) else -np.inf for field in fields(Costs)]
    )
    covariance = np.eye(len(start)) * 0.25**2
    for _ in range(GENERATION_COUNT):
        population = np.maximum(rng.multivariate_normal(mean, covariance, POPULATION_SIZE), lower_bounds)
        _, expected_regrets, errors = compute_losses(measurements, Costs(*np.exp(population.T.copy())))
        score = (
            expected_regrets.mean(axis=0)
            + 0.3 * errors.mean(axis=0)
            + 0.001 * ((population - start) ** 2).mean(axis=1)
        )
        elite = population[score.argsort()[: POPULATION_SIZE // 8]]
        covariance = 0.6 * covariance + 0.4 * (elite - mean).T @ (elite - mean) / len(elite)
        mean = elite.mean(axis=0)
    fitted = Costs(*(float(f"{value:.3g}") for value in np.exp(mean)))
    regrets, _, _ = compute_losses(measurements, Costs(*np.array([astuple(Costs()), astuple(fitted)]).T))
    for name, shape_regrets in zip(("current", "fitted"), regrets.T, strict=True):
        geometric_mean, worst = np.exp([shape_regrets.mean(), shape_regrets.max()])
        print(f"{name}: the choice takes {geometric_mean:.3f} of the best time, {worst:.2f} at worst")
    print(fitted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["measure", "fit"])
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--shapes", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    if arguments.command == "measure":
        measure_times(
            list(generate_problems(arguments.seed, arguments.count, arguments.shapes)), arguments.files[0]
        )
    else:
        fit_costs(arguments.files)


if __name__ == "__main__":
    main()
