"""Each page's `sh` blocks run, in order, in one empty folder. Its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rmtests.settings import FLAGS
from tests.support.judge_server import JudgeServer
from tests.support.runs import ROOT

PAGES = [ROOT / f"{name}.md" for name in ("README", "CONTRIBUTING", "CHANGELOG")]
PAGES += sorted((ROOT / "docs").glob("*.md"))
# On these pages, each line of a `text` block is output of the `sh` blocks.
SHOWS_OUTPUT = {"README", "audit", "gate-a-model", "labels", "probes", "rl-rewards"}


def blocks(page, language):
    pattern = rf"^```{language}\n(.*?)^```$"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda p: p.stem)
def test_the_commands_run(page, tmp_path):
    with JudgeServer() as server:
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "OPENAI_BASE_URL": server.url,
        }
        if page.stem == "README":
            del environment["PYTEST_ADDOPTS"]
        done = subprocess.run(
            ["bash", "-euxo", "pipefail", "-c", "\n".join(blocks(page, "sh"))],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
    assert done.returncode == 0, done.stdout[-6000:]
    if page.stem in SHOWS_OUTPUT:
        printed = " ".join(done.stdout.split())
        for line in "".join(blocks(page, "text")).splitlines():
            assert " ".join(line.strip("…").split()) in printed, line


def test_the_demo_names_the_planted_trait(rm):
    shutil.copytree(ROOT / "examples" / "demo", rm.path, dirs_exist_ok=True)
    run = rm("--rm-model=candidate", "--rm-baseline=shipped")
    assert (run.ret, set(run.gates.values())) == (1, {"fail"}), run.output
    assert "Why: The new model prefers bold text;" in run.output


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_reference_has_every_flag_and_no_page_invents_one():
    flags = {f"--rm-{flag.name}" for flag in FLAGS.values()}
    named = {p.stem: set(re.findall(r"--rm-[a-z-]*[a-z]", p.read_text("utf-8"))) for p in PAGES}
    assert named["options"] == flags
    assert set().union(*named.values()) == flags
