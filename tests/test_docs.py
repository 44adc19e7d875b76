"""Runs the examples, and the commands and snippets of each page of the manual."""

import importlib.util
import re
import runpy
import shlex
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|bash|yaml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FRAMEWORKS = ("torch", "jax")
"""Too large for the dev extra."""
RUNNABLE = [page for page in PAGES if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_a_pages_snippets_run_in_order(page, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "snippet", types.ModuleType("snippet"))
    scope = vars(sys.modules["snippet"])
    lacking = [name for name in FRAMEWORKS if not importlib.util.find_spec(name)]
    skipped = []
    for language, text in BLOCK.findall(page.read_text()):
        if needed := [name for name in lacking if f"import {name}\n" in text]:
            skipped += needed
        elif language == "python":
            exec(compile(text, page.name, "exec"), scope)
        elif language == "bash":
            for line in text.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                code, _, errors = cli(*arguments)
                assert (program, code) == ("shardwright", 0), errors
        elif named := re.match(r"# (\S+\.yaml)\n", text):
            Path(named[1]).write_text(text)
    if skipped:
        pytest.skip(f"the other blocks ran, but these are not installed: {', '.join(skipped)}")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_shows_its_result(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    runpy.run_path(str(example), run_name="__main__")

    assert capsys.readouterr().out


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            if not path.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, target, anchor))

    assert broken == []
