"""The registry of result file readers."""

from collections.abc import Callable, Iterable

from tcbench.reporting.readers import google_csv, google_json, nvbench
from tcbench.reporting.readers.content import Content
from tcbench.reporting.readers.document import Document

# A reader yields nothing for another format, and raises `UsageError` for a malformed document of its own.
READERS: dict[str, Callable[[Content], Iterable[Document]]] = {
    "Google Benchmark's JSON": google_json.read_documents,
    "Google Benchmark's CSV": google_csv.read_documents,
    "NVBench's JSON": nvbench.read_documents,
}


def read_documents(content: Content) -> list[Document]:
    return [document for read in READERS.values() for document in read(content)]
