"""Prints each target and its measurement as Markdown: `python bench/scoreboard.py results/h100`.

Reads the output of bench/measure.py and bench/measure_*.py, and rejects files measured on a GPU other
than the target GPU. The measurement of a group of cases is their geometric mean.
"""

import argparse
import csv
import json
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple, override

from tcbench.catalog import Selection, select_cases
from tcbench.common.errors import UsageError
from tcbench.core.implementation import Case
from tcbench.families.convolution.problem import Convolution
from tcbench.families.gemm.problem import Gemm
from tcbench.families.gemm.random_shapes import generate_shapes
from tcbench.families.reductions.problem import SegmentedProblem
from tcbench.gemm.precisions import DGEMM, HGEMM, SGEMM
from tcbench.reporting.result_files import Run, read_run

# Speed-up targets per GEMM class: (geometric mean, worst shape).
CLASS_TARGETS = {
    "large": (1.00, 0.97),
    "small": (1.00, 0.95),
    "decode": (1.02, 0.97),
    "unaligned": (3.5, 2.0),
    "batched": (4.0, 1.3),
    "fp32": (3.0, 2.5),
}
# The reference rates of CUB 3.6 on an H100, in GB/s, at the nine sizes of each suite.
CUB_RATES = {
    "sums": (2231, 804, 1611, 1007, 3099, 3028, 3001, 3024, 2898),
    "scans": (1236, 1235, 1235, 1942, 2019, 1828, 1236, 1236, 1744),
}
_INTERFACES = {"command_line": "the command line", "python": "`tcbench.run`", "pytest": "pytest"}
TARGET_GPU = "H100"
HEADER = "| Measurement | Target | Value | |\n|---|---|---|---|"
WORST_SUFFIX = ", worst case"  # update_docs.py joins such a line to the preceding mean
WORST_SHAPE_TARGET = 0.85
TARGET_FRACTION = 0.65  # of the roofline speed-up, where that is lower than the class's target


class Line(NamedTuple):
    label: str
    value: float
    target: float | None
    unit: str = "×"
    is_upper_bound: bool = False

    def format_number(self, number: float) -> str:
        return f"{100 * number:.1f}%" if self.unit == "%" else f"{number:#.3g}".rstrip(".") + self.unit

    @override
    def __str__(self) -> str:
        if self.target is None:
            return f"| {self.label} | | {self.format_number(self.value)} | |"
        is_met = self.value <= self.target if self.is_upper_bound else self.value >= self.target
        target = f"{'≤' if self.is_upper_bound else '≥'} {self.format_number(self.target)}"
        verdict = "met" if is_met else "**missed**"
        return f"| {self.label} | {target} | {self.format_number(self.value)} | {verdict} |"


class Results:
    def __init__(self, directory: Path, gpu: str) -> None:
        self._directory, self._gpu = directory, gpu
        self.load_run = cache(self._load_run)

    def _load_run(self, name: str) -> Run:
        run = read_run(self._directory / f"{name}.json")
        self._check_gpu(name, run.context.get("gpu"))
        if failed_names := [case.name for case in run.cases.values() if case.failure]:
            raise UsageError(f"{name}.json has {len(failed_names)} failed cases, such as {failed_names[0]}")
        if run.context.get("complete") != "true":
            raise UsageError(f"{name}.json is from a run that did not finish")
        return run

    def load_measurements(self, name: str) -> Any:
        measurements = json.loads((self._directory / f"{name}.json").read_text())
        if name != "wall-times":  # has no GPU name; each run's own file is checked
            self._check_gpu(name, measurements["gpu"])
        return measurements

    def list_counter_values(
        self, run_name: str, cases: Iterable[Case], counter: str = "speedup"
    ) -> list[float]:
        return [self.load_run(run_name).cases[case.name].counters[counter] for case in cases]

    def list_tcbench_speedups(self, run_name: str) -> list[float]:
        """Returns the speed-up of every `tcbench` case."""
        return [
            case.counters["speedup"]
            for name, case in self.load_run(run_name).cases.items()
            if "/tcbench/" in name
        ]

    def _check_gpu(self, name: str, gpu: object) -> None:
        if self._gpu not in str(gpu):
            raise UsageError(f"{name}.json was measured on {gpu}, and the targets are for the {self._gpu}")


def select_suite_cases(name: str, implementation: str) -> list[Case]:
    return select_cases(Selection(filter=f"{implementation}/", suites=[name]))


def score_mean_and_worst(
    label: str, ratios: list[float], mean_target: float | None, worst_target: float | None
) -> Iterator[Line]:
    yield Line(label, geometric_mean(ratios), mean_target)
    yield Line(label + WORST_SUFFIX, min(ratios), worst_target)


def score_gemm_classes(results: Results) -> Iterator[Line]:
    for name, targets in CLASS_TARGETS.items():
        run_name, family = ("precisions", "SGEMM") if name == "fp32" else ("classes", "HGEMM")
        yield from score_mean_and_worst(
            f"`{name}`",
            results.list_counter_values(run_name, select_suite_cases(name, f"{family}/tcbench")),
            *targets,
        )
    padded = results.list_counter_values("classes", select_suite_cases("unaligned", "HGEMM/cublas_padded"))
    yield Line("`cublas_padded` on `unaligned`", geometric_mean(padded), None)
    for family in ("BF16GEMM", "TF32GEMM", "FP8GEMM", "INT8GEMM"):
        ratios = results.list_counter_values("precisions", select_suite_cases("large", f"{family}/tcbench"))
        yield from score_mean_and_worst(f"`large` as `{family}`", ratios, 0.97, 0.90)


def score_other_kernels(results: Results) -> Iterator[Line]:
    (mma_sync_speedup,) = results.list_counter_values(
        "hgemm", select_cases(Selection(filter="/mma_sync/", problems=[Gemm(4096, 4096, 4096)]))
    )
    yield Line("`mma_sync` at 4096³", mma_sync_speedup, 0.55)
    fp64_cases = select_cases(
        Selection(filter="/tcbench/", problems=[Gemm(4096, 4096, 4096, precision=DGEMM)])
    )
    yield Line("`DGEMM` at 4096³", results.list_counter_values("families", fp64_cases)[0], None)
    yield from score_mean_and_worst(
        "`large` and `small` with `--beta 1`", results.list_tcbench_speedups("beta"), None, None
    )


def score_deepbench(results: Results) -> Iterator[Line]:
    ratios = results.list_tcbench_speedups("deepbench")
    yield from score_mean_and_worst(f"DeepBench's {len(ratios)} shapes", ratios, 1.15, WORST_SHAPE_TARGET)
    yield Line(
        "Wall time of the DeepBench run",
        results.load_measurements("wall-times")["deepbench"],
        90,
        " s",
        is_upper_bound=True,
    )


def score_untuned_shapes(results: Results) -> Iterator[Line]:
    for name, shapes in generate_shapes().items():
        precision = SGEMM if name == "fp32" else HGEMM
        gemms = [
            Gemm(shape.m, shape.n, shape.k or 1, shape.trans or "NT", shape.batch or 1, precision)
            for shape in shapes
        ]
        cases = select_cases(Selection(filter="/tcbench/", problems=gemms))
        ratios, target = results.list_counter_values("random", cases), CLASS_TARGETS[name][0]
        if target > 2:
            roofline_speedups = (
                ratio * seconds / compute_nominal_roofline_seconds(case)
                for case, ratio, seconds in _list_speedups_and_times(results, cases)
            )
            target = geometric_mean(
                max(1.0, min(target, TARGET_FRACTION * limit)) for limit in roofline_speedups
            )
        yield from score_mean_and_worst(
            f"{len(cases)} random `{name}` shapes", ratios, target, WORST_SHAPE_TARGET
        )


def score_tiny_shapes(results: Results) -> Iterator[Line]:
    return _score_by_family(results, "tiny", "random_tiny", "tiny `{}` shapes")


def score_long_shapes(results: Results) -> Iterator[Line]:
    return _score_by_family(results, "long-k", "random_long_k", "`{}` shapes with a long K")


def _score_by_family(results: Results, run_name: str, suite_name: str, label: str) -> Iterator[Line]:
    cases = select_suite_cases(suite_name, "/tcbench")
    for family in dict.fromkeys(case.problem.family for case in cases):
        ratios = results.list_counter_values(
            run_name, (case for case in cases if case.problem.family == family)
        )
        yield from score_mean_and_worst(f"{len(ratios)} {label.format(family)}", ratios, None, None)


def _list_speedups_and_times(results: Results, cases: list[Case]) -> Iterator[tuple[Case, float, float]]:
    for case in cases:
        recorded = results.load_run("random").cases[case.name]
        yield case, recorded.counters["speedup"], recorded.seconds


def compute_nominal_roofline_seconds(case: Case) -> float:
    """The targets assume this roofline: 800 TFLOP/s in fp16, 3.1 TB/s and 2 µs of launch latency."""
    problem = case.problem
    return max(problem.flops * problem.arithmetic_peak[1] / 800e12, problem.bytes / 3.1e12) + 2e-6


def compute_min_peak_fraction(results: Results, run_name: str, cases: list[Case]) -> float:
    """Returns the minimum fraction of the peak bandwidth: copy bandwidth for scans, read otherwise."""
    context = results.load_run(run_name).context
    return min(
        rate / float(context["ceiling_copy" if case.problem.family == "PREFIXSUM" else "ceiling_read"])
        for case, rate in zip(
            cases, results.list_counter_values(run_name, cases, "bytes_per_second"), strict=True
        )
    )


def score_gemv(results: Results) -> Iterator[Line]:
    cases = select_suite_cases("gemv", "/tcbench")
    yield from score_mean_and_worst("GEMV", results.list_counter_values("gemv", cases), None, 0.95)
    large = [case for case in cases if case.problem.bytes >= 256e6]
    yield Line(
        "GEMV from 256 MB, minimum fraction of the read peak",
        compute_min_peak_fraction(results, "gemv", large),
        0.9,
        "%",
    )


def _select_short_sums(sums: list[Case]) -> list[Case]:
    return [
        case for case in sums if isinstance(case.problem, SegmentedProblem) and case.problem.segment <= 1024
    ]


def score_segments(results: Results) -> Iterator[Line]:
    sums, scans = select_suite_cases("sums", "/tcbench"), select_suite_cases("scans", "/tcbench")
    short = _select_short_sums(sums)
    for label, cases, target, fraction in (
        ("Sums of 16 to 1024 values", short, 2.1, 0.9),
        ("Longer sums", [case for case in sums if case not in short], 0.98, 0.9),
        ("Scans", scans, 1.75, 0.85),
    ):
        yield Line(label, geometric_mean(results.list_counter_values("segments", cases)), target)
        yield Line(
            f"{label}, minimum fraction of the peak",
            compute_min_peak_fraction(results, "segments", cases),
            fraction,
            "%",
        )


def score_other_segments(results: Results) -> Iterator[Line]:
    yield from score_against_cub_reference(
        results, _select_short_sums(select_suite_cases("sums", "/tcbench"))
    )
    recorded = results.load_run("segments").cases
    collective_speedups = [
        case.seconds / recorded[name.replace(implementation, "/tcbench/")].seconds
        for name, case in recorded.items()
        for implementation in ("/cub_warp/", "/cub_block/")
        if implementation in name
    ]
    yield Line("Speed-up over `cub_warp` and `cub_block`, worst size", min(collective_speedups), 1.0)
    odd_fraction = compute_min_peak_fraction(
        results, "other-segments", select_suite_cases("odd_segments", "/tcbench")
    )
    yield Line("`odd_segments`, minimum fraction of the peak", odd_fraction, 0.7, "%")
    yield Line(
        "`small_arrays`, worst size",
        min(results.list_counter_values("other-segments", select_suite_cases("small_arrays", "/tcbench"))),
        1.0,
    )


def score_against_cub_reference(results: Results, short_sums: list[Case]) -> Iterator[Line]:
    def compute_reference_ratios(name: str, implementation: str) -> dict[str, float]:
        cases = select_suite_cases(name, implementation)
        rates = results.list_counter_values("segments", cases, "bytes_per_second")
        return {
            case.name: rate / 1e9 / cub_rate
            for case, rate, cub_rate in zip(cases, rates, CUB_RATES[name], strict=True)
        }

    for name in CUB_RATES:
        worst = min(compute_reference_ratios(name, "/cub_best").values())
        yield Line(f"`cub_best` over CUB's reference rates, worst size of `{name}`", worst, 0.9)
    ratios = compute_reference_ratios("sums", "/tcbench")
    yield Line(
        "Sums of 16 to 1024 values over CUB's reference rates",
        geometric_mean(ratios[case.name] for case in short_sums),
        2.1,
    )


def score_convolutions(results: Results) -> Iterator[Line]:
    cases = select_suite_cases("resnet50", "/tcbench")
    deep_layers = [case for case in cases if isinstance(case.problem, Convolution) and case.problem.c >= 64]
    ratios = results.list_counter_values("resnet50", deep_layers)
    label = f"ResNet-50's {len(deep_layers)} layers with at least 64 channels, forward"
    yield from score_mean_and_worst(label, ratios, 0.9, None)
    (first_layer_speedup,) = results.list_counter_values(
        "resnet50", [case for case in cases if case not in deep_layers]
    )
    yield Line("ResNet-50's first layer, with 3 channels", first_layer_speedup, None)
    pytorch_speedups = results.list_counter_values("resnet50", select_suite_cases("resnet50", "/torch"))
    yield Line(
        "`cudnn_best` time over PyTorch's, three directions",
        geometric_mean(pytorch_speedups),
        1.05,
        is_upper_bound=True,
    )
    recorded = results.load_run("convolutions").cases
    ratios = [
        recorded[name.replace("/tcbench/", "/cudnn/")].seconds / case.seconds
        for name, case in recorded.items()
        if "/tcbench/" in name
    ]
    label = f"{len(ratios)} layers of many models, against `cudnn`"
    yield from score_mean_and_worst(label, ratios, None, None)


def score_layers_and_tensors(results: Results) -> Iterator[Line]:
    for run_name, label in {
        "dnnmark": "DNNMark's configs",
        "correctness": "`correctness`",
        "tensor": "`tensor`",
    }.items():
        yield Line(
            f"Wall time of {label}, {len(results.load_run(run_name).cases)} cases",
            results.load_measurements("wall-times")[run_name],
            None,
            " s",
        )
    recorded = results.load_run("tensor").cases
    for implementation in ("cupy", "torch"):
        for family in ("COPY", "POINTWISE", "REDUCE", "SCAN", "INDEX"):
            large = [
                case.counters["roofline"]
                for name, case in recorded.items()
                if name.startswith(f"{family}/{implementation}/")
                and case.counters["bytes_per_second"] * case.seconds > 1e8
            ]
            yield Line(
                f"`{family}/{implementation}` over 100 MB, mean fraction of the peak",
                geometric_mean(large),
                None,
                "%",
            )


def score_wide(results: Results) -> Iterator[Line]:
    measurements = results.load_measurements("wide")
    speedups = [case["speedup"] for name, case in measurements["cases"].items() if "/tcbench/" in name]
    yield from score_mean_and_worst(f"The {len(speedups)} `tcbench` cases of `wide`", speedups, None, None)
    for interface, values in measurements["interfaces"].items():
        yield Line(
            f"Wall time per case of `wide`, through {_INTERFACES[interface]}",
            values["wall_seconds_a_case"],
            None,
            " s",
        )
    _, _, early, *_, last = results.load_measurements("long-run")["readings"]
    for key, label in {
        "milliseconds_a_case": "Wall time per case",
        "worker_mb": "Worker memory",
        "gpu_mb": "GPU memory",
    }.items():
        yield Line(
            f"{label} after {last['cases']} cases, relative to {early['cases']}",
            last[key] / early[key],
            None,
        )


def score_harness(results: Results) -> Iterator[Line]:
    measurements, wall_times = results.load_measurements("harness"), results.load_measurements("wall-times")
    errors = measurements["timer_error_microseconds"].items()
    worst = max(abs(error) / max(0.1, 0.01 * float(duration_us)) for duration_us, error in errors)
    yield Line(
        "Timer error from 2 µs to 2 ms, as a fraction of max(0.1 µs, 1%)", worst, 1, "%", is_upper_bound=True
    )
    yield Line(
        "Wall time per case, up to 4096³",
        max(measurements["seconds_a_case"].values()),
        0.1,
        " s",
        is_upper_bound=True,
    )
    first_use = max(measurements["seconds_a_first_case"].values())
    yield Line("Wall time per case, including loading its kernels", first_use, None, " s")
    yield Line("Wall time of `--filter HGEMM`", wall_times["hgemm"], 28, " s", is_upper_bound=True)
    yield Line(
        "Wall time of `--filter HGEMM` with empty caches",
        wall_times["hgemm-empty-cache"],
        45,
        " s",
        is_upper_bound=True,
    )
    first, second = results.load_run("hgemm-empty-cache").cases, results.load_run("hgemm").cases
    gpu_case_names = [name for name, case in second.items() if "sm_clock_mhz" in case.counters]
    agreeing_count = sum(
        abs(first[name].seconds / second[name].seconds - 1) <= 0.02 for name in gpu_case_names
    )
    yield Line(
        f"GPU cases that agree within 2% in two runs, of {len(gpu_case_names)}",
        agreeing_count / len(gpu_case_names),
        0.95,
        "%",
    )
    for label, host_times_us in measurements["host_microseconds"].items():
        yield Line(
            f"Host time of `matmul` over CuPy's, {label}",
            host_times_us["tcbench"] / host_times_us["cupy"],
            1,
            is_upper_bound=True,
        )
    yield Line(
        "`openblas` time over NumPy's, worst size",
        max(measurements["openblas_over_numpy"].values()),
        1.05,
        is_upper_bound=True,
    )


def score_gate(results: Results) -> Iterator[Line]:
    counts = results.load_measurements("gate")
    flagged = counts["unchanged_flagged"] / counts["unchanged"]
    yield Line(
        f"False positives of `compare`, in {counts['unchanged']} unchanged pairs",
        flagged,
        0.01,
        "%",
        is_upper_bound=True,
    )
    for implementation, label, target in (
        ("delayed", "one kernel", 0.95),
        ("two_launches", "a call with two launches", 0.95),
    ):
        slowed = counts["slowed"][implementation]
        fraction = slowed["caught"] / slowed["pairs"]
        yield Line(f"Detected 5% slowdowns of {label}, in {slowed['pairs']} pairs", fraction, target, "%")


def score_baseline(results: Results, reference: Path) -> Iterator[Line]:
    """`reference` has the columns dtype (f16 or f32), M, N, K, trans, batch and best_us."""
    with reference.open(newline="") as file:
        records = [record for record in csv.DictReader(file) if record["dtype"] in ("f16", "f32")]
    best_times_us = {
        Gemm(
            int(record["M"]),
            int(record["N"]),
            int(record["K"]),
            record["trans"],
            int(record["batch"]),
            HGEMM if record["dtype"] == "f16" else SGEMM,
        ): float(record["best_us"])
        for record in records
    }
    groups = {
        f"`{name}`": ("precisions" if name == "fp32" else "classes", select_suite_cases(name, "/cublas_best"))
        for name in CLASS_TARGETS
    }
    groups["DeepBench"] = (
        "deepbench",
        select_cases(Selection(filter="/cublas_best/", problems=list(best_times_us))),
    )
    for label, (run_name, cases) in groups.items():
        recorded = results.load_run(run_name).cases
        ratios = [
            1e6 * recorded[case.name].seconds / best_times_us[case.problem]
            for case in cases
            if isinstance(case.problem, Gemm) and case.name in recorded and case.problem in best_times_us
        ]
        yield Line(
            f"`cublas_best` over the reference's time, {label}",
            geometric_mean(ratios),
            1.05,
            is_upper_bound=True,
        )


SECTIONS = {
    score.__name__.removeprefix("score_"): score
    for score in (
        *(
            score_gemm_classes,
            score_other_kernels,
            score_deepbench,
            score_untuned_shapes,
            score_tiny_shapes,
            score_long_shapes,
            score_gemv,
            score_segments,
        ),
        *(
            score_other_segments,
            score_convolutions,
            score_layers_and_tensors,
            score_wide,
            score_harness,
            score_gate,
        ),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--gpu", default=TARGET_GPU, help="what each file's GPU name must contain")
    parser.add_argument("--reference", type=Path, help="a CSV of cuBLASLt's best times, for comparison")
    arguments = parser.parse_args()
    results = Results(arguments.directory, arguments.gpu)
    sections = [score(results) for score in SECTIONS.values()]
    if arguments.reference:
        sections.append(score_baseline(results, arguments.reference))
    print(HEADER)
    status = 0
    for section in sections:
        try:
            print(*section, sep="\n")
        except (UsageError, OSError, KeyError) as error:
            print(f"scoreboard: {'no result for ' * isinstance(error, KeyError)}{error}", file=sys.stderr)
            status = 2
    return status


if __name__ == "__main__":
    sys.exit(main())
