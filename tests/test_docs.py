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


def test_python_blocks_share_a_namespace_and_py_blocks_are_skipped(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nseen = [1]\n```\n"
        "```py\nseen.append(2)\n```\n"
        "- In a list:\n  ```python\n  seen.append(3)\n  ```\n"
    )
    assert run_examples(page)["seen"] == [1, 3]
