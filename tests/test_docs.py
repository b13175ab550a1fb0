"""The examples in the docs and the docstrings run."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import gdaccel

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(
        compile("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), page.name, "exec"),
        {"__name__": "example"},
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([\w./-]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_docstring_examples():
    files = [file for file in (ROOT / "gdaccel").rglob("*.py") if ">>> " in file.read_text("utf-8")]
    modules = [
        importlib.import_module(".".join(file.relative_to(ROOT).with_suffix("").parts)) for file in files
    ]
    results = [doctest.testmod(module) for module in modules]
    # A public class claims the top package as its module, so the search above passes it over.
    for exported in filter(inspect.isclass, vars(gdaccel).values()):
        tests = doctest.DocTestFinder().find(exported, module=False, globs=vars(gdaccel))
        results += map(doctest.DocTestRunner().run, tests)
    assert sum(result.attempted for result in results) > 0
    assert not any(result.failed for result in results)
