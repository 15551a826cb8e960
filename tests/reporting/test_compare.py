"""`tcbench compare`, on synthetic files and on files that Google Benchmark writes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tcbench.cli.main import main
from tcbench.reporting import result_files
from tests.support.recorded import make_failed_rows, make_rows, write_result_file


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_compare(capsys):
    def run_and_parse(old, new, *flags):
        status = main(["compare", old, new, "--format", "json", *flags])
        document = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        assert status == (0 if document["passed"] else 1)
        return document

    return run_and_parse


def make_aggregate_rows(name, time, stddev, count=9):
    values = {"mean": time, "median": time, "stddev": stddev, "cv": stddev / time}
    common_fields = {"run_name": name, "run_type": "aggregate", "repetitions": count, "time_unit": "us"}
    return [
        common_fields | {"name": f"{name}_{k}", "aggregate_name": k, "real_time": v}
        for k, v in values.items()
    ]


def make_repetitions(*times):
    return [row for time in times for row in make_rows("x", time, count=1)]


def make_launches(time, active_time, launches=2):
    """Both times are in microseconds."""
    return make_rows("x", time, launches=launches, active_seconds=active_time * 1e-6)


NOISY_ROWS = make_repetitions(130, 180, 260)
ONE_OUTLIER = [*make_rows("x", 105, count=8), *make_rows("x", 300, count=1)]


@pytest.mark.parametrize(
    ("old", "new", "verdict", "passed"),
    [
        (make_rows("x", 100), make_rows("x", 102), "same", True),
        (make_rows("x", 100), make_rows("x", 105), "slower", False),
        (make_rows("x", 100), make_rows("x", 50), "faster", True),
        (make_rows("x", 100), make_rows("x", 105, spread=0.1), "unsure", True),
        (make_rows("x", 4, launches=1), make_rows("x", 4.2, launches=1), "slower", False),
        (make_rows("x", 4, launches=2), make_rows("x", 4.2, launches=2), "unsure", True),
        (make_rows("x", 4), make_rows("x", 4.8, launches=2), "slower", False),
        (make_rows("x", 100, launches=2), make_rows("x", 105, launches=2), "slower", False),
        (make_launches(4, 3), make_launches(4.2, 3.2), "slower", False),
        (make_launches(4, 3), make_launches(3.85, 3.2), "slower", False),  # the gap is shorter due to noise
        (make_launches(4, 3), make_launches(4.4, 3), "unsure", True),
        (make_launches(4, 3), make_launches(5, 3), "slower", False),
        (make_launches(6, 3), make_launches(4, 3.2), "faster", True),
        (make_launches(5, 3, launches=3), make_launches(4.9, 3.9), "same", True),
        (make_launches(5, 3, launches=3), make_launches(5.2, 4.2), "slower", False),
        (make_launches(4, 0), make_launches(4, 3), "same", True),
        (make_rows("x", 4, launches=2), make_launches(4.2, 3.2), "unsure", True),
        (make_rows("x", 100), NOISY_ROWS, "slower", False),
        (make_rows("x", 100, count=1), NOISY_ROWS, "slower", False),
        (make_repetitions(98, 100, 103), NOISY_ROWS, "slower", False),
        (NOISY_ROWS, make_rows("x", 100), "faster", True),
        (NOISY_ROWS, make_rows("x", 300), "slower", False),
        (make_rows("x", 100), make_aggregate_rows("x", 180, 65, count=3), "slower", False),
        (make_repetitions(100, 101, 1500), make_repetitions(90, 1000, 9000), "slower", False),
        (make_repetitions(70, 100, 150), NOISY_ROWS, "unsure", True),
        (make_rows("x", 100), make_repetitions(100, 180, 260), "unsure", True),
        (make_rows("x", 100), ONE_OUTLIER, "slower", False),
        (make_rows("x", 100, spread=0), make_rows("x", 105, spread=0), "slower", False),
        (make_rows("x", 100), make_rows("x", 0.1, unit="ms"), "same", True),
        (make_rows("x", 100), make_rows("x", 105e3, unit="ns"), "slower", False),
        (make_rows("x", 100), make_aggregate_rows("x", 105, 0.2), "slower", False),
        (make_aggregate_rows("x", 100, 20), make_aggregate_rows("x", 105, 20), "unsure", True),
        (make_aggregate_rows("x", 100, 0.1), make_aggregate_rows("x", 100, 0.5), "same", True),
        (make_rows("x", 100, count=1), make_rows("x", 104, count=1), "unsure", True),
        (make_rows("x", 100, count=1), make_rows("x", 110, count=1), "slower", False),
        (make_rows("x", 100), make_failed_rows("x"), "error", False),
        (make_rows("x", 100), make_rows("x", 0), "error", False),
        (make_rows("x", 100), make_rows("x", float("nan")), "error", False),
        (make_failed_rows("x"), make_rows("x", 100), "fixed", True),
        (make_failed_rows("x"), make_failed_rows("x"), "still failing", True),
        (make_rows("x", 100), make_rows("x", 0, skipped=True, skip_message="no GPU"), "missing", False),
    ],
)
def test_verdict_and_exit_status_match_the_change(run_compare, old, new, verdict, passed):
    document = run_compare(write_result_file("old.json", old), write_result_file("new.json", new))
    assert (document["counts"], document["passed"]) == ({verdict: 1}, passed)


def test_active_time_slowdown_is_explained_and_not_applied_to_speedup(run_compare):
    old, new = (
        write_result_file(
            f"{time}.json", make_rows("x", 4, launches=2, active_seconds=time * 1e-6, speedup=1.0)
        )
        for time in (3, 3.3)
    )
    assert (
        run_compare(old, new)["cases"][0]["reason"] == "active_seconds has a ratio of 1.100 (1.078 to 1.122)"
    )
    assert run_compare(old, new, "--on", "speedup")["passed"]


def test_missing_cases_fail_with_their_reason_unless_filtered_out(run_compare):
    old = write_result_file("old.json", make_rows("kept", 1), make_rows("gone", 1), make_rows("huge", 1))
    new = write_result_file(
        "new.json", make_rows("kept", 1), make_rows("extra", 1), **{"skipped:huge": "needs 90 GB"}
    )
    cases = {case["name"]: (case["verdict"], case["reason"]) for case in run_compare(old, new)["cases"]}
    assert cases == {
        "kept": ("same", ""),
        "gone": ("missing", "not in the new run"),
        "huge": ("missing", "skipped: needs 90 GB"),
        "extra": ("added", ""),
    }
    assert run_compare(old, new, "--filter=-gone|huge")["passed"]


def test_table_shows_the_ratio_and_its_interval(capsys):
    files = (
        write_result_file("old.json", make_rows("x", 100)),
        write_result_file("new.json", make_rows("x", 110)),
    )
    assert main(["compare", *files]) == 1
    assert "100 us  110 us  1.100  1.078 to 1.123  SLOWER" in capsys.readouterr().out
    assert main(["compare", *files, "--threshold", "15%"]) == 0


def test_speedup_comparison_ignores_a_uniform_slowdown(run_compare):
    old = write_result_file(
        "old.json",
        make_rows("steady", 100, speedup=2.0),
        make_rows("worse", 100, speedup=2.0),
        make_rows("cpu", 1),
    )
    new = write_result_file(
        "new.json",
        make_rows("steady", 150, speedup=2.0),
        make_rows("worse", 300, speedup=1.0),
        make_rows("cpu", 2),
    )
    cases = run_compare(old, new, "--on", "speedup")["cases"]
    assert [(case["verdict"], case["ratio"]) for case in cases] == [
        ("same", 1),
        ("slower", 2),
        ("unjudged", None),
    ]


@pytest.mark.parametrize("key", result_files.CONDITIONS)
def test_different_conditions_are_rejected_without_across(run_compare, capsys, key):
    files = (
        write_result_file("old.json", make_rows("x", 1), **{key: "a"}),
        write_result_file("new.json", make_rows("x", 1), **{key: "b"}),
    )
    assert main(["compare", *files]) == 2
    assert f"{key} (a vs b)" in capsys.readouterr().err
    assert run_compare(*files, "--across")["notes"] == [f"the runs differ in {key} (a vs b)"]


def test_different_build_types_get_a_note(run_compare):
    old = write_result_file("old.json", make_rows("x", 1), library_build_type="debug")
    new = write_result_file("new/a.json", make_rows("x", 1), library_build_type="release")
    assert run_compare(old, new)["notes"] == ["the runs differ in library_build_type (debug vs release)"]
    write_result_file("new/b.json", make_rows("y", 1), library_build_type="debug")
    assert run_compare(old, "new")["notes"] == ["new mixes values of library_build_type: debug, release"]


def write_shards(directory, *numbers):
    for number in numbers:
        write_result_file(f"{directory}/{number}.json", make_rows(f"case{number}", 1), shard=f"{number}/3")
    return directory


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ((1, 2, 3), (1, 2, 3), []),
        ((1, 3), (1, 2, 3), [("shard 2/3", "not in the old run, old")]),
        ((1, 2, 3), (1, 3), [("case2", "not in the new run"), ("shard 2/3", "not in the new run, new")]),
        ((1,), (1,), [("shards 2/3, 3/3", f"not in the {side} run, {side}") for side in ("old", "new")]),
    ],
)
def test_missing_shard_fails_by_name(run_compare, old, new, expected):
    document = run_compare(write_shards("old", *old), write_shards("new", *new))
    missing = [(case["name"], case["reason"]) for case in document["cases"] if case["verdict"] == "missing"]
    assert (missing, document["passed"]) == (expected, not expected)


def test_single_shard_passes_only_against_the_same_shard(run_compare):
    write_shards("old", 1)
    write_shards("new", 1, 2, 3)
    assert run_compare("old/1.json", "new/1.json")["passed"]
    assert not run_compare("old/1.json", "new")["passed"]


def test_list_of_missing_shards_is_bounded(run_compare):
    write_result_file("run/a.json", make_rows("x", 1), shard="1/999999999")
    assert run_compare("run", "run")["cases"][-1]["name"].endswith("17/999999999 and 999999982 more")


def test_latest_rerun_is_selected_across_time_zones(run_compare):
    write_result_file("new/b.json", make_rows("x", 1), make_rows("y", 1), date="2030-01-02T08:00:00+09:00")
    write_result_file("new/a.json", make_rows("x", 9), date="2030-01-01T20:00:00-08:00")
    document = run_compare(write_result_file("old.json", make_rows("x", 1), make_rows("y", 1)), "new")
    assert document["counts"] == {"slower": 1, "same": 1}
    assert document["notes"] == ["new repeats cases in several runs: 1 older results are ignored"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"host_name": "b"}, "host_name (a vs b)"),
        ({"executable": "b"}, "executable (a vs b)"),
        ({"library_build_type": "b"}, "library_build_type (a vs b)"),
        ({"date": "2030-01-01T01:00:00+01:00"}, "dates are missing or equal"),
        ({"date": None}, "dates are missing or equal"),
    ],
)
def test_case_is_superseded_only_by_a_rerun(capsys, change, message):
    origin = {"host_name": "a", "executable": "a", "library_build_type": "a"}
    write_result_file("new/a.json", make_rows("BM_x", 9), date="2030-01-01T00:00:00Z", **origin)
    write_result_file(
        "new/b.json", make_rows("BM_x", 1), **origin | {"date": "2030-01-02T00:00:00Z"} | change
    )
    assert main(["compare", write_result_file("old.json", make_rows("BM_x", 1)), "new"]) == 2
    errors = capsys.readouterr().err
    assert "BM_x is in both" in errors
    assert message in errors


def test_file_without_conditions_does_not_hide_a_mismatch_between_others(capsys):
    write_result_file("run/a.json", make_rows("x", 1))
    write_result_file("run/b.json", make_rows("y", 1), gpu="A100")
    write_result_file("run/c.json", make_rows("z", 1), gpu="H100")
    assert main(["compare", "run", "run"]) == 2
    assert "gpu (A100 vs H100)" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["compare", "", "a.json"], ["compare", "a.json", ""], ["report", ""]])
def test_empty_path_is_not_the_working_directory(capsys, arguments):
    write_result_file("a.json", make_rows("x", 1))
    assert main(arguments) == 2
    assert "path of a result file is empty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", "", "is empty"),
        ('{"benchmarks": [', "", "not valid JSON"),
        ("[" * 100_000, "", "not valid JSON"),
        ("[]", "", "not Google Benchmark's JSON"),
        ('{"benchmarks": []}', "", "contains no benchmarks"),
        ('{"benchmarks": [3]}', "", "row 1"),
        ('{"benchmarks": [{"name": "x", "time_unit": "us"}]}', "", "x: real_time must be a number"),
        ('{"benchmarks": [{"name": "x", "real_time": 1, "time_unit": "h"}]}', "", "time_unit must be"),
        (
            '{"benchmarks": [], "context": {"result_format_version": "2"}}',
            "",
            "result_format_version must be 1",
        ),
        (json.dumps({"benchmarks": make_rows("y", 1)}), "", "share no case"),
        (json.dumps({"benchmarks": make_rows("x", 1)}), "--filter z", "matches the filter"),
        (json.dumps({"benchmarks": make_rows("x", 1)}), "--on speedup", "no speedup"),
        (json.dumps({"benchmarks": make_rows("x", 1)}), "--threshold 0.05", "not a percentage"),
        (None, "", "cannot read"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_exits_2_with_one_line(capsys, text, flags, message):
    if text is not None:
        Path("new.json").write_text(text)
    assert (
        main(["compare", write_result_file("old.json", make_rows("x", 1)), "new.json", *flags.split()]) == 2
    )
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors


def test_file_over_the_size_limit_is_rejected(capsys):
    with Path("huge.json").open("wb") as file:
        file.truncate(result_files.MAX_BYTES + 1)
    assert main(["compare", "huge.json", "huge.json"]) == 2
    assert "limit" in capsys.readouterr().err


_VALUES = st.none() | st.floats() | st.integers() | st.text(max_size=3) | st.sampled_from([[], {}, 10**400])
_KEYS = (
    "run_name",
    "run_type",
    "aggregate_name",
    "real_time",
    "time_unit",
    "repetitions",
    "speedup",
    "label",
)
_ROWS = st.sampled_from([make_rows("x", 1, count=3, speedup=1.0), make_aggregate_rows("x", 1, 0.1)])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(_ROWS, st.lists(st.dictionaries(st.sampled_from(_KEYS), _VALUES, max_size=2), min_size=4, max_size=4))
def test_mutated_rows_give_a_verdict_or_an_error(valid_rows, mutations):
    mutated_path = write_result_file(
        "new.json", [row | mutation for row, mutation in zip(valid_rows, mutations, strict=False)]
    )
    for files in ([write_result_file("old.json", valid_rows), mutated_path], [mutated_path, "old.json"]):
        assert {main(["compare", *files, "--on", on]) for on in ("time", "speedup")} <= {0, 1, 2}


def test_markdown_escapes_names_and_messages(capsys):
    name = "a|b `x` <img src=x> **c** @someone\\|"
    files = (
        write_result_file("old.json", make_rows(name, 1)),
        write_result_file("new.json", make_failed_rows(name, "<b>one\ntwo")),
    )
    assert main(["compare", *files, "--format", "markdown"]) == 1
    html = MarkdownIt().enable("table").render(capsys.readouterr().out)
    assert "<code>a|b `x` &lt;img src=x&gt; **c** @someone\\|</code>" in html
    assert "ERROR: <code>&lt;b&gt;one two</code>" in html


GOOGLE_PROGRAM = """
import google_benchmark as benchmark

@benchmark.register
@benchmark.option.range(8, 64)
@benchmark.option.use_manual_time()
@benchmark.option.iterations(2)
@benchmark.option.complexity()
def fixed(state):
    while state:
        state.set_iteration_time({seconds})
    state.complexity_n = state.range(0)

benchmark.main()
"""


def test_reads_files_written_by_google_benchmark(run_compare):
    pytest.importorskip("google_benchmark")
    for name, seconds, flag in (("old", 1e-3, "time_unit=ms"), ("new", 2e-3, "report_aggregates_only")):
        Path("program.py").write_text(GOOGLE_PROGRAM.format(seconds=seconds))
        flags = [f"--benchmark_out={name}.json", "--benchmark_repetitions=3", f"--benchmark_{flag}"]
        subprocess.run([sys.executable, "program.py", *flags], check=True, capture_output=True)
    document = run_compare("old.json", "new.json")
    assert (document["counts"], document["mean_ratio"]) == ({"slower": 2}, pytest.approx(2))
