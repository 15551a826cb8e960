"""Seeded properties of the parsers: valid input is read exactly, and no input gives a traceback."""

import json
import re
import warnings
from contextlib import contextmanager

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tcbench.core.errors import UsageError
from tcbench.gemm.shapes import Shape, parse_shape, parse_transpositions
from tcbench.reporting.earlier_run import EarlierRun
from tcbench.reporting.json_format import JsonFormat
from tcbench.reporting.report.charts import charts_of
from tcbench.reporting.report.page import page
from tcbench.reporting.report.points import labelled, points_of
from tcbench.reporting.result_files import read_run
from tcbench.reporting.rows import COUNTERS, RowMaker
from tcbench.shape_files.reader import read_shapes
from tests.recorded import rows, write

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


numbers = st.floats() | st.integers() | st.sampled_from([0, 1, 1e-25, 1e25, 10**400])
texts = joined(
    "1", "8", "/", ":", "M:", "N:", "-", "x", "X", "×", ",", "T", " ", "\n", "\x1b", "\ud800", "$", "٣"
)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)
CONTEXT_KEYS = [
    "gpu",
    "date",
    "shard",
    "complete",
    "ceiling_read",
    "ceiling_fp16",
    "skipped:a",
    "json_schema_version",
]
ROW_KEYS = [
    "name",
    "run_name",
    "real_time",
    "label",
    "skipped",
    "error_occurred",
    "aggregate_name",
    *COUNTERS,
]
cases = st.builds(
    lambda family, name, damage: rows(family + name, 1, count=1, FLOPS=1e9, bytes_per_second=1e9)[0] | damage,
    st.sampled_from(["HGEMM/a/M:16/N:", "COPY/b/", "c"]),
    texts,
    st.dictionaries(st.sampled_from(ROW_KEYS), numbers | values, max_size=2),
)
documents = st.fixed_dictionaries(
    {
        "context": st.dictionaries(st.sampled_from(CONTEXT_KEYS), values, max_size=3).map(
            lambda facts: {"tcbench_version": "0", "ceiling_read": "3e12"} | facts
        ),
        "benchmarks": st.lists(cases, min_size=1, max_size=3),
    }
).map(lambda document: json.dumps(document).encode())
valid_times_us = st.dictionaries(
    st.integers(1, 4096).map("HGEMM/a/M:16/N:{}".format), st.floats(1e-3, 1e9), min_size=1, max_size=3
)


def write_valid_results(path, times_us):
    write(path, *(rows(name, time, FLOPS=1e9) for name, time in times_us.items()), tcbench_version="0")


def read_resumed_rows(path):
    entries = JsonFormat(RowMaker(1), EarlierRun(path, [], {}).rows).earlier_entries()
    return json.loads(f"[{entries}]", parse_constant=pytest.fail)


def render_report(run):
    with warnings.catch_warnings(action="error"):
        runs = labelled([run])
        points = points_of(runs, bool)
        return page(runs, points, *charts_of(points, runs)).encode().decode()


@contextmanager
def at_most_a_one_line_error():
    message = "no error"
    try:
        yield
    except UsageError as error:
        message = str(error)
    assert message.isprintable()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("inputs") / "input.json"


@seeded
@given(valid_times_us, documents, st.integers(0, 400), st.integers(0, 3), st.binary(max_size=2))
def test_a_damaged_result_file_is_read_and_resumed_or_refused(file, times_us, content, place, cut, noise):
    write_valid_results(file, times_us)
    actual_times_us = {name: case.seconds * 1e6 for name, case in read_run(file.parent).cases.items()}
    assert actual_times_us == pytest.approx(times_us)
    assert read_resumed_rows(file) == json.loads(file.read_bytes())["benchmarks"]

    for variant in (content, content[:place] + noise + content[place + cut :]):
        file.write_bytes(variant)
        with at_most_a_one_line_error():
            assert all(case.failure or case.seconds > 0 for case in read_run(file.parent).cases.values())
        with at_most_a_one_line_error():
            assert all(row.get("run_name") or row["name"] for row in read_resumed_rows(file))


@settings(seeded, max_examples=10)
@given(valid_times_us, documents)
def test_any_result_file_that_is_read_gives_a_report(file, times_us, content):
    write_valid_results(file, times_us)
    report = render_report(read_run(file))
    assert all(json.dumps(name) in report for name in times_us)

    file.write_bytes(content)
    try:
        run = read_run(file)
    except UsageError:
        return
    assert "\x1b" not in render_report(run)


@seeded
@given(texts)
@example("8x1")
@example("18 X 8×81")
@example("T, T")
def test_any_text_is_a_shape_or_transpositions_or_refused(text):
    if re.fullmatch(r"\s*[18]+\s*([xX×]\s*[18]+\s*){1,2}", text):
        assert parse_shape(text) == Shape(*map(int, re.findall("[18]+", text)))
    else:
        with pytest.raises(UsageError) as error:
            parse_shape(text)
        assert str(error.value).isprintable()

    if re.fullmatch(r"\s*TT?\s*(,\s*TT?\s*)*", text):
        assert set(parse_transpositions(text)) == set(re.findall("T+", text))
    else:
        with pytest.raises(UsageError) as error:
            parse_transpositions(text)
        assert str(error.value).isprintable()


@seeded
@given(st.lists(st.integers(1, 2**31 - 1), min_size=2, max_size=3), st.sampled_from(["x", "X", " × "]))
def test_a_written_shape_reads_back(sizes, separator):
    assert parse_shape(separator.join(map(str, sizes))) == Shape(*sizes)


@seeded
@given(st.integers(0, 30), st.integers(0, 3), st.binary(max_size=4))
def test_a_damaged_shapes_file_is_read_or_refused(file, place, cut, noise):
    content = b'M,N,K,trans\n1,"2",3,NT\n4,5,6,\n'
    file.write_bytes(content)
    assert read_shapes(file) == [Shape(1, 2, 3, "NT"), Shape(4, 5, 6)]

    file.write_bytes(content[:place] + noise + content[place + cut :])
    with at_most_a_one_line_error():
        assert all(min(shape.m, shape.n, shape.k) >= 1 for shape in read_shapes(file))
