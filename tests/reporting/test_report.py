"""`tcbench report`: its output files, and its page's behaviour in a browser."""

import base64
import html
import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tcbench.cli.main import main
from tests.support.recorded import make_failed_rows, make_rows, write_result_file

MARKUP = "<img src=x onerror=alert(1)>$\\frac$"
LABEL = "</script><!--<script><b>bold</b>"


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_gemm_rows(implementation, size, time, **extra):
    name = f"HGEMM/{implementation}/NT/M:{size}/N:{size}/K:{size}/manual_time"
    rates = {"FLOPS": 2e6 * size**3 / time, "bytes_per_second": 6e6 * size**2 / time}
    return make_rows(name, time, **rates, error=2e-4, speedup=1.1, **extra)


def write_gemm_results(path, gpu="H100"):
    cases = (
        make_gemm_rows("tcbench", 512, 9),
        make_gemm_rows("tcbench", 1024, 10),
        make_gemm_rows(MARKUP, 512, 100, label=LABEL),
    )
    return write_result_file(
        path,
        *cases,
        make_failed_rows("HGEMM/broken/NT/M:1"),
        gpu=gpu,
        ceiling_read="3e12",
        ceiling_fp16="8e14",
    )


def read_chart_texts(page):
    images = re.findall(r'alt="([^"]*)" src="data:image/svg\+xml;base64,([^"]*)"', Path(page).read_text())
    return {
        title: "\n".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for title, svg in images
    }


def test_runs_are_overlaid_in_every_chart_and_charts_export():
    runs = write_gemm_results("a.json"), write_gemm_results("b.json", gpu="H200")
    assert main(["report", *runs, "--charts", "charts"]) == 0
    charts = read_chart_texts("report.html")
    assert all("H100" in text and "H200" in text for text in charts.values())
    assert "<img src=x o" in charts["HGEMM throughput"]
    signatures = {path.name: path.read_bytes()[1:4] for path in Path("charts").iterdir()}
    names = ("roofline", "error-against-speed", "hgemm-throughput", "hgemm-speed-up")
    assert signatures == {f"{name}.png": b"PNG" for name in names}


def test_multi_operation_family_is_charted_per_operation_in_its_own_unit():
    copies = [
        make_rows(f"COPY/cupy/{operation}/fp32/rows:8/columns:8", 1, FLOPS=0, bytes_per_second=1e12)
        for operation in ("clone", "transpose", "narrow")
    ]
    layers = [
        make_rows(f"LAYER{n}/x/forward/N:8", 1, FLOPS=1e9, bytes_per_second=1e9 * (n + 1)) for n in range(17)
    ]
    assert main(["report", write_result_file("a.json", *copies, *layers)]) == 0
    charts = read_chart_texts("report.html")
    assert {"clone", "transpose", "narrow", "GB/s"} <= set(charts["COPY throughput"].splitlines())
    assert "COPY speed-up" not in charts
    assert "other families" in next(iter(charts.values()))


def test_other_programs_files_are_charted_by_their_argument():
    path = write_result_file(
        "a.json", make_rows("../BM_sort/8", 1), make_rows("../BM_sort/64", 9), make_rows("BM_plain", 1)
    )
    assert main(["report", path, "--charts", "charts", "--chart-format", "svg"]) == 0
    (chart,) = Path("charts").iterdir()
    assert "calls per second" in chart.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.json", "cannot read"),
        ("a.json --out a.json", "result file"),
        ("a.json --filter SGEMM", "no case matches"),
        ("a.json --filter broken --out a.json/page.html", "cannot write"),
        ("a.json " * 9, "at most 8 runs"),
    ],
)
def test_usage_error_exits_2_and_preserves_the_input(capsys, arguments, message):
    original_content = Path(write_gemm_results("a.json")).read_bytes()
    assert main(["report", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert Path("a.json").read_bytes() == original_content


BROWSER_SCRIPT = """<script>
window.onload = () => {
  const readColumn = (n) =>
    [...document.querySelectorAll("#cases tbody tr")].map((r) => r.cells[n].textContent);
  const observed = { rendered: [...document.images].map((image) => image.naturalWidth > 0) };
  for (const order of ["ascending", "descending"]) {
    document.querySelectorAll("#cases th button")[2].click();
    observed[order] = readColumn(2);
  }
  const search = document.getElementById("search");
  search.value = "BOLD 512";
  search.dispatchEvent(new Event("input"));
  observed.found = [...readColumn(0), ...readColumn(8)];
  observed.requests = performance.getEntriesByType("resource").length;
  document.body.textContent = JSON.stringify(observed);
};
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_page_renders_sorts_and_searches_in_chromium(tmp_path):
    assert main(["report", write_gemm_results("a.json", gpu=MARKUP)]) == 0
    page = tmp_path / "report.html"
    page.write_text(page.read_text() + BROWSER_SCRIPT)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}"]
    command = ["chromium", *flags, "--disable-background-networking", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])) == {
        "rendered": [True] * 4,
        "ascending": ["9.00", "10.0", "100", ""],
        "descending": ["100", "10.0", "9.00", ""],
        "found": [f"HGEMM/{MARKUP}/NT/M:512/N:512/K:512", LABEL],
        "requests": 0,
    }
