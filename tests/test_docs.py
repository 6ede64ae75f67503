"""Run the examples of the README and the manual. Blocks fenced as `py` are only shown."""

import re
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^ *```python[ \t]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def examples(page):
    """The page's blocks, padded so that a traceback gives the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        for block in PYTHON_BLOCK.finditer(text)
    ]


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for source in examples(page):
        exec(compile(source, str(page), "exec"), namespace)
    return namespace


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    try:
        run_examples(page)
    finally:
        plt.close("all")


def test_the_first_fit_of_the_tutorial_is_clean_and_prints_what_the_page_shows():
    page, namespace = ROOT / "docs" / "tutorial.md", {}
    exec(examples(page)[0], namespace)
    summary = namespace["results"].summary()
    shown = re.search(r"```text\n(.*?)\.\.\.\n```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert str(summary).startswith(shown[1])
    assert not summary.notes


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md", "benchmarks/README.md"])
def test_links_lead_somewhere_in_the_files_that_sphinx_does_not_check(name):
    page = ROOT / name
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_python_blocks_share_a_namespace_and_py_blocks_are_skipped(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nseen = [1]\n```\n"
        "```py\nseen.append(2)\n```\n"
        "- In a list:\n  ```python\n  seen.append(3)\n  ```\n"
    )
    assert run_examples(page)["seen"] == [1, 3]
