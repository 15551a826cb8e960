"""Reads Google Benchmark's JSON, which is also tcbench's."""

from collections.abc import Iterator
from typing import Any

from tcbench.common.errors import UsageError
from tcbench.reporting.context import RESULT_FORMAT_VERSION
from tcbench.reporting.readers.content import Content
from tcbench.reporting.readers.document import Document, build_document
from tcbench.reporting.readers.nvbench import is_nvbench_json

_VERSIONS = {"json_schema_version": 1, "result_format_version": RESULT_FORMAT_VERSION}


def read_documents(content: Content) -> Iterator[Document]:
    for value in filter(_is_google_json, content.json_values):
        context = value["context"] if isinstance(value.get("context"), dict) else {}
        for key, version in _VERSIONS.items():
            if context.get(key, version) not in (version, str(version)):
                raise UsageError(f"{key} must be {version}, got {context[key]!r:.40}")
        yield build_document(context, value["benchmarks"])


def _is_google_json(value: Any) -> bool:
    """pytest-benchmark's, pyperf's and NVBench's files have a "benchmarks" list too."""
    has_benchmarks = isinstance(value, dict) and isinstance(value.get("benchmarks"), list)
    return has_benchmarks and not ("machine_info" in value or "metadata" in value or is_nvbench_json(value))
