"""The samples as pyperf's JSON, which `pyperf stats` and `pyperf compare_to` read."""

import io
import json
from typing import override

import pyperf

from tcbench.core.result import Result
from tcbench.reporting.context import Context
from tcbench.reporting.format import Format, collapse_lines


class PyperfFormat(Format):
    """pyperf serializes only complete suites, so each case is extracted from a one-benchmark suite."""

    separator = ",\n"

    @override
    def format_head(self, context: Context) -> str:
        custom = {
            key: collapse_lines(value)
            for key, value in context.custom.items()
            if collapse_lines(value).strip()
        }
        # The prefix avoids collisions with the keys whose types pyperf checks.
        prefixed = {f"tcbench_{key.removeprefix('tcbench_')}": value for key, value in custom.items()}
        metadata = json.dumps({**context.machine.pyperf_metadata, **prefixed}, allow_nan=False)
        return f'{{"version": "1.0", "metadata": {metadata}, "benchmarks": [\n'

    @override
    def format_entry(self, result: Result) -> str:
        if result.status != "ok":
            return ""
        run = pyperf.Run(
            [repetition.seconds for repetition in result.repetitions],
            warmups=result.warmups,
            metadata={"name": result.name, "unit": "second", "loops": result.repetitions[0].iterations},
            collect_metadata=False,
        )
        buffer = io.StringIO()
        pyperf.BenchmarkSuite([pyperf.Benchmark([run])]).dump(buffer)
        suite = json.loads(buffer.getvalue())
        return json.dumps(suite["benchmarks"][0] | {"metadata": suite["metadata"]}, allow_nan=False)

    @override
    def format_tail(self) -> str:
        return "\n]}\n"
