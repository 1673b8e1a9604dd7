"""The manual: its `python` blocks run, a page at a time, and its links lead somewhere."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from markdown.extensions.toc import slugify

import daskproc as dp
from daskproc import run
from daskproc.cli import daskproc
from tests.support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_code_runs(page, phantom, tmp_path, monkeypatch, request):
    if page.name == "opencl.md":
        request.getfixturevalue("opencl")
    monkeypatch.chdir(tmp_path)
    for name in ("scan.nxs", "phantom.nxs"):  # the tutorials use the demo's name
        shutil.copy(phantom, name)
    for pipeline in blocks(page, "yaml"):
        if pipeline.startswith("daskproc:"):
            Path("recon.yaml").write_text(pipeline)
            assert run("recon.yaml", "scan.nxs", "checked", dry_run=True)[0].plan.tasks
    Path("page.py").write_text("\n".join(blocks(page, "python")))
    assert "dp" in runpy.run_path("page.py", run_name="__main__")


def anchors(page):
    """Those of the page's headings, and of its entries in the reference."""
    text = re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    entries = re.findall(r"^::: (\S+)", text, re.MULTILINE)
    return {slugify(heading, "-") for heading in headings} | set(entries)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            known = anchors(ROOT / "README.md" if target.name == "index.md" else target)
            assert {anchor, anchor.rpartition(".")[0]} & known, f"{file}#{anchor}"


def test_every_command_and_flag_is_in_the_manual():
    page = (ROOT / "docs/command-line.md").read_text("utf-8")
    words = set(re.findall(r"[\w-]+", page))
    flags = {
        flag
        for command in daskproc.commands.values()
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("-")
    }
    assert (flags | set(daskproc.commands)) - words == set()


def test_every_public_name_is_in_the_reference():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    listed = set(re.findall(r"^::: daskproc\.(\w+)", pages, re.MULTILINE))
    missing = set(dp.__all__) - {"__version__"} - listed
    assert not missing, "give each name a line `::: daskproc.NAME` in docs/reference/"
