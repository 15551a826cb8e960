"""The result formats that `compare`, `report` and `read_run` accept."""

import csv
import json

import pytest

from tcbench.cli.main import main
from tcbench.common.errors import UsageError
from tcbench.reporting.comparison import Gate, compare_runs
from tcbench.reporting.result_files import read_document, read_run
from tests.support.paths import INPUTS
from tests.support.recorded import make_rows, write_result_file

RESULT_INPUTS = INPUTS / "results"
CSV_HEADER = "name,iterations,real_time,cpu_time,time_unit,label,error_occurred,error_message"
REGRESSION = {"BM_Gemm/256": ("slower", 1.5), "BM_Scan/4096": ("same", 1)}
NEW_TIMES = {"BM_Gemm/256": pytest.approx(60e-6), "BM_Scan/4096": pytest.approx(12e-6)}


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text):
        (tmp_path / "input").write_bytes(text.encode())
        return read_run(tmp_path / "input")

    return write_and_read


def load_input(name):
    return (RESULT_INPUTS / name).read_text()


def get_times(run):
    return {name: case.failure or case.seconds for name, case in run.cases.items()}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("gbench_old.json", "gbench_with_log.txt", REGRESSION),
        ("gbench_old.json", "gbench_nonfinite.json", REGRESSION),
        ("gbench_old.json", "gbench_results.csv", REGRESSION),
        ("gbench_old.json", "gbench_appended.json", REGRESSION),
        ("gbench_old.json", "gbench_no_mean.json", REGRESSION | {"BM_Scan/4096": ("error", None)}),
        (
            "gbench_duplicates_old.json",
            "gbench_duplicates_new.json",
            {"BM_Copy #1": ("slower", 2), "BM_Copy #2": ("same", 1)},
        ),
        (
            "gbench_counters_old.json",
            "gbench_counters_new.json",
            {"BM_Scan": ("same", 1)} | dict.fromkeys(["BM_Norm", "BM_Sort", "BM_Sparse"], ("slower", 2)),
        ),
        (
            "nvbench_old.json",
            "nvbench_new.json",
            {"gemm_fp16/Size=512": ("same", 1), "gemm_fp16/Size=2048": ("slower", 1.5)},
        ),
    ],
)
def test_regression_is_detected_in_each_format(old, new, expected):
    changes = compare_runs(read_run(RESULT_INPUTS / old), read_run(RESULT_INPUTS / new), Gate()).changes
    assert {
        change.name: (change.verdict, change.ratio and round(change.ratio.value, 3)) for change in changes
    } == expected


def test_report_reads_each_format(tmp_path):
    files = [
        str(RESULT_INPUTS / name)
        for name in ("gbench_results.csv", "gbench_with_log.txt", "nvbench_new.json")
    ]
    assert main(["report", *files, "--out", str(tmp_path / "report.html")]) == 0
    assert "gemm_fp16/Size=2048" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "log",
    ["[info] {a} [", "{", 'a " quote', '{"level": "info"}', '{"context": {}}', "loss: nan", "[1]", "42"],
)
def test_log_lines_around_a_document_are_skipped(read_text, log):
    assert get_times(read_text(f"{log}\n{load_input('gbench_nonfinite.json')}{log}\ndone\n")) == NEW_TIMES


@pytest.mark.parametrize("value", ["nan", "-nan", "inf", "-inf", "-nan(ind)", "NaN", "-Infinity"])
def test_non_finite_counter_is_omitted_and_strings_are_unchanged(read_text, value):
    text = json.dumps({"benchmarks": make_rows('a": nan', 1, label="x: inf", error="?", speedup=2)})
    case = read_text(text.replace('"?"', value)).cases['a": nan']
    assert (case.label, case.counters) == ("x: inf", {"speedup": 2})


@pytest.mark.parametrize("key", ["real_time", "run_name", "time_unit", "error_occurred", "skipped", "rms"])
def test_counter_does_not_replace_a_field(read_text, key):
    text = json.dumps({"benchmarks": make_rows("x", 2, unit="s", counter=1.0)})
    assert get_times(read_text(text.replace("counter", key))) == {"x": 2}


def test_complexity_fits_are_omitted(read_text):
    fits = [{"name": "f_BigO", "run_name": "f", "big_o": "N"}, {"name": "f_RMS", "run_name": "f", "rms": 0.1}]
    assert list(read_text(json.dumps({"benchmarks": make_rows("f/8", 1) + fits})).cases) == ["f/8"]


def test_truncated_second_document_is_rejected_at_every_length(read_text):
    document = json.dumps(
        {"context": {"date": "2030-01-01"}, "benchmarks": make_rows("x", 1, count=1)}, indent=1
    )
    for length in range(1, len(document)):
        with pytest.raises(UsageError, match="not valid JSON"):
            read_text(f"{document}\n{document[:length]}")


def test_appended_documents_with_a_conflicting_case_are_rejected(read_text):
    with pytest.raises(UsageError, match=r"BM_Scan/4096 is in both .* executable"):
        read_text(load_input("gbench_appended.json").replace("BM_Gemm/256", "BM_Scan/4096"))


@pytest.mark.parametrize("name", ["gbench_appended.json", "gbench_with_log.txt", "gbench_results.csv"])
def test_resume_rejects_a_file_that_rewriting_would_corrupt(name):
    with pytest.raises(UsageError, match="exactly one document"):
        read_document(RESULT_INPUTS / name)


@pytest.mark.parametrize(
    "benchmarks",
    [
        make_rows("x", 2, unit="s", family_index=1) + make_rows("x", 1, unit="s", family_index=0),
        [row for time in (1, 2) for row in make_rows("x", time, unit="s", per_family_instance_index=time)],
        [
            row | {"repetition_index": i}
            for time in (1, 2)
            for i, row in enumerate(make_rows("x", time, unit="s"))
        ],
        [{"name": "x_mean", "real_time": time, "time_unit": "s"} for time in (1, 2)],
    ],
)
def test_benchmarks_with_the_same_name_are_not_merged(read_text, benchmarks):
    assert get_times(read_text(json.dumps({"benchmarks": benchmarks}))) == {"x #1": 1, "x #2": 2}


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_csv_accepts_other_delimiter_column_order_and_letter_case(read_text, delimiter):
    header, *body = csv.reader(load_input("gbench_results.csv").splitlines()[4:])
    lines = [delimiter.join(reversed(cells)) for cells in ([cell.upper() for cell in header], *body)]
    assert get_times(read_text("\ufeff" + "\r\n".join(lines))) == NEW_TIMES


def test_csv_context_aggregates_errors_and_skips_are_parsed(read_text):
    aggregates = '"a_mean",3,2,2,s,,,,4\n"a_median",3,1,1,s,,,,5\n"a_stddev",3,0.5,0.5,s,,,,0\n'
    run = read_text(
        "2030-01-01T00:00:00+00:00\nRunning ./bench\ngpu: H100\n***WARNING*** Library was built as DEBUG.\n"
        f'{CSV_HEADER},"speedup"\n{aggregates}"a_cv",3,0.2,0.2,,,,,0\n'
        '"a_BigO",,1,1,N,,,,\n"a_RMS",,0.1,0.1,,,,,\n"rolling_mean",9,3,3,s,,,,nan\n"\'=b",9,4,4,s,,,,\n'
        '"failed",,,,,,true,"one, ""two""\nthree"\n"skipped",,,,,,false,"no GPU"\n'
    )
    assert get_times(run) == {"a": 1, "rolling_mean": 3, "=b": 4, "failed": 'one, "two"\nthree'}
    assert (run.cases["a"].counters, run.cases["a"].statistics["seconds"].count) == ({"speedup": 5}, 3)
    assert run.skipped == {"skipped": "no GPU"}
    assert run.context == {
        "date": "2030-01-01T00:00:00+00:00",
        "executable": "./bench",
        "gpu": "H100",
        "library_build_type": "debug",
    }


def test_csv_benchmarks_with_the_same_name_are_split_after_their_aggregates(read_text):
    lines = [f"x{suffix},2,{time},1,s,,," for time in (1, 2) for suffix in ("", "", "_mean", "_stddev")]
    assert get_times(read_text("\n".join([CSV_HEADER, *lines]))) == {"x #1": 1, "x #2": 2}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('"x",5,1', "line 3: expected 8 cells, got 3"),
        ('"x', "line 3: unexpected end of data"),
        ('"x",5,"1,5",1,us,,,', "line 3: real_time must be a number such as 59.88, got '1,5'"),
    ],
)
def test_malformed_csv_row_is_rejected_by_line(read_text, line, message):
    with pytest.raises(UsageError, match=message):
        read_text(f'{CSV_HEADER}\n"a",5,1,1,us,,,\n{line}')


def test_csv_that_tcbench_writes_is_read_back(tmp_path):
    flags = ["--filter", "DGEMM/openblas/", "--shape=4x4x4", "--benchmark_min_time=1x", "--cpu-threads", "1"]
    assert main([*flags, "--benchmark_repetitions=3", "--out", str(tmp_path / "run.csv")]) == 0
    (case,) = read_run(tmp_path / "run.csv").cases.values()
    assert (case.name, case.statistics["seconds"].count) == ("DGEMM/openblas/NT/M:4/N:4/K:4/manual_time", 3)
    assert case.counters["FLOPS"] * case.seconds == pytest.approx(2 * 4**3, rel=1e-4)


def test_directory_reader_merges_json_and_csv_and_ignores_other_files(tmp_path):
    write_result_file(tmp_path / "a.json", make_rows("x", 1, unit="s"))
    write_result_file(tmp_path / "a.json.bak", make_rows("backup", 1))
    (tmp_path / "b.csv").write_text(load_input("gbench_results.csv"))
    (tmp_path / "shapes.csv").write_text("M,N,K\n1,2,3\n")
    (tmp_path / "notes.json").write_text("{}")
    assert get_times(read_run(tmp_path)) == {"x": 1} | NEW_TIMES
    (tmp_path / "truncated.json").write_text('{"machine')
    with pytest.raises(UsageError, match=r"truncated\.json: not valid JSON"):
        read_run(tmp_path)


def test_utf16_is_rejected_by_naming_the_expected_encoding(tmp_path):
    (tmp_path / "a.csv").write_text(load_input("gbench_results.csv"), encoding="utf-16")
    with pytest.raises(UsageError, match="expected UTF-8"):
        read_run(tmp_path)


def test_nvbench_stddev_gpu_and_skip_reason_are_parsed():
    run = read_run(RESULT_INPUTS / "nvbench_new.json")
    seconds = run.cases["gemm_fp16/Size=512"].statistics["seconds"]
    assert (seconds.median, seconds.count, seconds.stddev) == (8e-6, 640, pytest.approx(32e-9))
    assert run.context["gpu"] == "NVIDIA H100 80GB HBM3"
    assert run.skipped == {"gemm_fp16/Size=131072": "Not enough device memory."}


def test_nvbench_names_distinguish_devices_and_measurements(read_text):
    document = json.loads(load_input("nvbench_new.json").replace("nv/cold", "nv/batch"))
    document["benchmarks"][0]["states"][1] |= {"device": 1, "summaries": None}
    assert get_times(read_text(json.dumps(document))) == {
        "gemm_fp16/Device=0/Size=512/batch": 8e-6,
        "gemm_fp16/Device=1/Size=2048": "the state has no mean time",
    }


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ('"major": 1', '"major": 2', "major version must be 1"),
        ('"states"', '"other"', "missing key 'states'"),
        ('"8e-06"', '"fast"', "could not convert string to float: 'fast'"),
    ],
)
def test_malformed_nvbench_json_is_rejected(read_text, original, replacement, message):
    with pytest.raises(UsageError, match=f"invalid NVBench JSON: .*{message}"):
        read_text(load_input("nvbench_new.json").replace(original, replacement))
