import csv
import io
import json
import subprocess
import sys
from dataclasses import replace

import pyperf
import pytest

from tcbench.catalog import Selection, select_cases
from tcbench.cli.machine_info import describe_machine
from tcbench.core.implementation import Case, Implementation
from tcbench.core.result import Machine, Repetition, Result
from tcbench.core.settings import Settings
from tcbench.families.gemm.problem import Gemm
from tcbench.reporting.console_format import ConsoleFormat
from tcbench.reporting.context import Context
from tcbench.reporting.csv_format import CsvFormat
from tcbench.reporting.json_format import JsonFormat
from tcbench.reporting.outputs import StreamOutput
from tcbench.reporting.pyperf_format import PyperfFormat
from tcbench.reporting.rows import RowBuilder
from tcbench.reporting.summary import Summary
from tcbench.reporting.table_format import TableFormat, format_measurement

MACHINE = Machine("host", no_gpu_reason="no driver", pyperf_metadata={"hostname": "box"})


def make_case(name, target="gpu"):
    return Case(Gemm(1000, 1000, 1000), Implementation(name, ("HGEMM",), print, target))


def make_result(name, microseconds, target="gpu", **fields):
    repetitions = tuple(Repetition(5, time * 1e-6, 1e-6, 1980) for time in microseconds)
    return Result(make_case(name, target), "ok", repetitions=repetitions, **fields)


OK_RESULT = make_result(
    "good", (10, 20, 60), error=3e-4, roofline_seconds=5e-6, baseline_seconds=40e-6, label="tile 128"
)
ERROR_RESULT = Result(make_case("bad"), "error", "7 elements are incorrect")
SKIPPED_RESULT = Result(make_case("absent"), "skipped", "needs sm_90")


def render_results(format, *results):
    stream = io.StringIO()
    with StreamOutput(stream, format).open(Context(Settings(), MACHINE, {}, {"commit": "abc"})) as record:
        for result in results:
            record(result)
    return stream.getvalue()


def parse_strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


GOOGLE_PROGRAM = """
import google_benchmark as benchmark

@benchmark.register
@benchmark.option.use_manual_time()
def good(state):
    while state:
        state.set_iteration_time(1e-5)
    for name in ("FLOPS", "error", "roofline", "sm_clock_mhz", "speedup"):
        state.counters[name] = 1
    state.bytes_processed = 1
    state.set_label("tile 128")

@benchmark.register
def bad(state):
    state.skip_with_error("incorrect")

benchmark.main()
"""


def run_google_benchmark(format):
    flags = ["--benchmark_repetitions=3", "--benchmark_min_time=5x", f"--benchmark_format={format}"]
    command = [sys.executable, "-c", GOOGLE_PROGRAM, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def list_keys_and_types(mapping):
    return [(key, type(value)) for key, value in mapping.items()]


def test_json_has_google_benchmarks_keys_and_types_in_its_order():
    expected, actual = (
        json.loads(run_google_benchmark("json")),
        parse_strict_json(render_results(JsonFormat(RowBuilder(3)), OK_RESULT, SKIPPED_RESULT, ERROR_RESULT)),
    )
    assert list(actual) == list(expected)
    assert list(map(list_keys_and_types, actual["benchmarks"])) == list(
        map(list_keys_and_types, expected["benchmarks"])
    )
    for key in ("family_index", "per_family_instance_index", "run_type", "aggregate_unit", "iterations"):
        assert [row.get(key) for row in actual["benchmarks"]] == [
            row.get(key) for row in expected["benchmarks"]
        ]

    assert set(list_keys_and_types(expected["context"])) <= set(list_keys_and_types(actual["context"]))
    for actual_cache, expected_cache in zip(
        actual["context"]["caches"], expected["context"]["caches"], strict=True
    ):
        assert list_keys_and_types(actual_cache) == list_keys_and_types(expected_cache)
    keys = list(actual["context"])
    custom = keys[keys.index("json_schema_version") + 1 :]
    assert custom == sorted(custom)
    assert {type(actual["context"][key]) for key in custom} == {str}


def test_csv_has_google_benchmarks_columns():
    assert (
        render_results(CsvFormat(RowBuilder(3))).splitlines()[0]
        == run_google_benchmark("csv").splitlines()[0]
    )


def test_aggregate_rows_have_statistics_of_times_and_counters():
    rows = {row["aggregate_name"]: row for row in RowBuilder(3, aggregates_only=True).build_rows(OK_RESULT)}
    times = {name: row["real_time"] for name, row in rows.items()}
    assert times == pytest.approx({"mean": 30, "median": 20, "stddev": 700**0.5, "cv": 700**0.5 / 30})
    median = {key: rows["median"][key] for key in ("FLOPS", "bytes_per_second", "speedup", "roofline")}
    assert median == pytest.approx({"FLOPS": 1e14, "bytes_per_second": 3e11, "speedup": 2, "roofline": 0.25})
    assert rows["median"]["name"] == OK_RESULT.name + "_median"


def test_single_repetition_keeps_its_row_with_aggregates_only():
    (row,) = RowBuilder(1, "ms", aggregates_only=True).build_rows(make_result("once", [500]))
    assert (row["run_type"], row["real_time"], row["time_unit"]) == ("iteration", pytest.approx(0.5), "ms")


def test_json_omits_a_non_finite_counter():
    rows = parse_strict_json(
        render_results(JsonFormat(RowBuilder(3)), replace(OK_RESULT, error=float("nan")))
    )["benchmarks"]
    assert ["error" in row for row in rows] == [False] * 7


def test_user_context_cannot_override_reserved_keys():
    context = Context(Settings(seed=3), MACHINE, {}, {"seed": "9", "caches": "x", "commit": "abc"}).to_json()
    assert (context["seed"], type(context["caches"]), context["commit"]) == ("3", list, "abc")


def test_csv_keeps_counters_missing_from_the_first_case():
    rows = list(
        csv.DictReader(io.StringIO(render_results(CsvFormat(RowBuilder(3)), ERROR_RESULT, OK_RESULT)))
    )
    assert (rows[0]["error_occurred"], rows[0]["error_message"], rows[0]["real_time"]) == (
        "true",
        ERROR_RESULT.message,
        "",
    )
    assert {counter: float(rows[4][counter]) for counter in OK_RESULT.counters} == pytest.approx(
        OK_RESULT.counters
    )
    assert rows[-1]["time_unit"] == ""


def test_csv_text_is_never_a_formula():
    text = render_results(
        CsvFormat(RowBuilder(1)),
        replace(ERROR_RESULT, message='=1+1,"x"\nmore'),
        replace(OK_RESULT, label="@A1"),
    )
    error_row, ok_row, *_ = csv.DictReader(io.StringIO(text))
    assert (error_row["error_message"], ok_row["label"]) == ('\'=1+1,"x" more', "'@A1")


def test_console_format_prints_header_counters_and_errors():
    lines = render_results(
        ConsoleFormat(RowBuilder(3), [OK_RESULT.case]), OK_RESULT, ERROR_RESULT
    ).splitlines()
    assert lines[1].split() == ["Benchmark", "Time", "CPU", "Iterations", "UserCounters..."]
    assert " ".join(lines[3].split()) == (
        f"{OK_RESULT.name} 10.0 us 1.00 us 5 FLOPS=200T/s bytes_per_second=558.794Gi/s error=300u"
        " roofline=0.5 sm_clock_mhz=1.98k speedup=4 tile 128"
    )
    assert lines[9].split()[:3] == [OK_RESULT.name + "_cv", "88.19", "%"]
    assert lines[10].endswith(" ERROR OCCURRED: '7 elements are incorrect'")


def test_tabular_console_repeats_its_header_when_the_counters_change():
    results = OK_RESULT, OK_RESULT, make_result("plain", (1, 2, 3))
    text = render_results(ConsoleFormat(RowBuilder(3), [OK_RESULT.case], tabular=True), *results)
    assert [line.split()[-1] for line in text.splitlines() if "Iterations" in line] == [
        "speedup",
        "sm_clock_mhz",
    ]


def test_pyperf_reads_the_samples():
    result_with_warmup = replace(OK_RESULT, warmups=((5, 1e-4),))
    suite = pyperf.BenchmarkSuite.loads(
        render_results(
            PyperfFormat(), ERROR_RESULT, result_with_warmup, SKIPPED_RESULT, make_result("other", [1])
        )
    )
    assert suite.get_benchmark_names() == [OK_RESULT.name, make_case("other").name]
    (run,) = suite.get_benchmark(OK_RESULT.name).get_runs()
    assert run.values == pytest.approx((10e-6, 20e-6, 60e-6))
    assert (run.warmups, run.get_loops()) == (result_with_warmup.warmups, 5)
    assert (run.get_metadata()["hostname"], run.get_metadata()["tcbench_commit"]) == ("box", "abc")


def test_table_groups_results_by_problem():
    results = [
        replace(OK_RESULT, throttle_reasons=("power cap",)),
        make_result("cublas_no_tensor_cores", [100]),
        make_result("transfers", [8000], "gpu_from_host"),
        make_result("openblas", [4000], "cpu", label="2 threads"),
        SKIPPED_RESULT,
        ERROR_RESULT,
    ]
    text = render_results(TableFormat([result.case for result in results]), *results)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "HGEMM time spread TFLOP/s GB/s speed-up roofline error" in lines
    assert "NT M:1000 N:1000 K:1000" in lines
    assert "good 20.0 us 88.2% 100 300 2.00x 25.0% 3.0e-04 *" in lines
    assert "the GPU is 200x faster, 2.00x slower with transfers; 2 threads" in lines
    assert "bad FAILED: 7 elements are incorrect" in lines
    assert "absent" not in text
    assert max(map(len, text.splitlines())) <= 100


def test_table_shows_item_rate_for_sort_and_only_bandwidth_for_copy():
    sort, copy = (select_cases(Selection(filter=f"^{family}/cupy/"))[0] for family in ("SORT", "COPY"))
    results = [replace(make_result("", [100]), case=case) for case in (sort, copy)]
    lines = [line.split() for line in render_results(TableFormat([sort, copy]), *results).splitlines()]
    assert ["SORT", "time", "spread", "Gitems/s", "GB/s"] in [line[:5] for line in lines]
    rates = [line[4:7] for line in lines if line[:1] == ["cupy"]]
    assert rates[0][0] == format_measurement(sort.problem.items / 1e5)
    assert rates[1] == ["-", format_measurement(copy.problem.bytes / 1e5), "-"]


def test_table_shows_completed_results_of_an_interrupted_problem():
    assert "good" in render_results(TableFormat([OK_RESULT.case, ERROR_RESULT.case]), OK_RESULT)


@pytest.mark.parametrize(
    "format", [TableFormat([ERROR_RESULT.case]), ConsoleFormat(RowBuilder(1), [ERROR_RESULT.case])]
)
def test_markup_and_escape_sequences_in_messages_are_not_interpreted(format):
    text = render_results(format, replace(ERROR_RESULT, message="[/bold] \x1b[2J"))
    assert "[/bold]" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("value", "text"), [(1234.5, "1234"), (99.96, "100"), (1, "1.00"), (0.01234, "0.0123"), (0, "0.0e+00")]
)
def test_measurements_have_three_significant_digits(value, text):
    assert format_measurement(value) == text


def test_summary_lists_each_reason_once_with_a_count():
    stream, context = io.StringIO(), Context(Settings(), MACHINE, {}, {})
    with Summary(stream, []).open(context) as record:
        record(replace(OK_RESULT, throttle_reasons=("power cap",)))
        record(ERROR_RESULT)
        context.skipped = {"a": "too large", "b": "needs sm_90", "c": "needs sm_90"}
    assert stream.getvalue().strip().splitlines() == [
        "Skipped 2 cases: needs sm_90",
        "Skipped 1 case: too large",
        "Throttled (*) in 1 case: power cap",
        "1 case measured and verified, 1 FAILED before the run stopped",
    ]


def test_info_prints_each_peak_with_its_unit():
    text = describe_machine(
        MACHINE, {"read": 3.1e12, "launch": 9.5e-7, "fp16": 8e14, "int8": 1.5e15}, Settings()
    )
    lines = {" ".join(line.split()) for line in text.splitlines()}
    assert {"read 3100 GB/s", "launch 0.950 us", "fp16 800 TFLOP/s", "int8 1500 TOP/s"} <= lines


def test_info_prints_version_or_install_hint_of_optional_libraries():
    text = describe_machine(replace(MACHINE, libraries={"torch": "2.11.0"}), {}, Settings())
    libraries, _, missing = (" ".join(part.split()) for part in text.partition("Missing"))
    assert "torch 2.11.0" in libraries
    assert "cuDNN for the cudnn cases of convolutions and layers: pip install" in missing
    assert "PyTorch" not in missing
