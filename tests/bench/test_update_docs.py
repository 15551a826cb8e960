import re

import pytest

from bench import update_docs


def test_update_docs_regenerates_the_committed_tables():
    page = update_docs.PAGE_PATH.read_text()
    outdated = page.replace("| Mean speed-up |", "| Outdated |").replace(
        "Measured by release ", "Measured by release 9"
    )
    assert outdated != page
    assert update_docs.update_tables(outdated) == page


def test_page_has_no_targets():
    assert not re.search(r"\| (Target|met|\*\*missed\*\*) \|", update_docs.PAGE_PATH.read_text())


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ({"library_version": "tcbench 0.4.0"}, "Measured by release 0.4.0: `gemv.json`."),
        ({"library_version": "tcbench 0.10.1"}, "Measured by release 0.10.1: `gemv.json`."),
        (
            {"library_version": "tcbench 0.3.3"},
            "Measured by release 0.3.3, before every timed call was checked: `gemv.json`.",
        ),
        ({}, "Release not recorded: `gemv.json`."),
    ],
)
def test_provenance_names_the_release(context, expected):
    assert update_docs.format_provenance({"gemv": context}) == expected


def test_provenance_groups_files_by_release():
    releases = {"tiny": "0.4.0", "gemv": "0.4.1", "beta": "0.4.0"}
    contexts = {name: {"library_version": f"tcbench {release}"} for name, release in releases.items()}
    assert update_docs.format_provenance(contexts) == (
        "Measured by release 0.4.1: `gemv.json`. Measured by release 0.4.0: `beta.json`, `tiny.json`."
    )
