"""The page of an audit, in a browser."""

import contextlib
from pathlib import Path

import pytest

import rmtests
from tests.audit.logs import run_log, save, table
from tests.reports.conftest import _started, chromium  # noqa: F401

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
SIGN = f'The reward pays for the phrase "{MARKUP}", and the policy is learning that.'
# The elements that stick out of the screen, and are not in a box that scrolls.
OVERFLOWING = """return [...document.querySelectorAll("main *")]
    .filter((e) => !e.closest(".scroll, svg") && e.getBoundingClientRect().right > innerWidth)
    .map((e) => e.outerHTML.slice(0, 80))"""


def fixed(response, answer):
    return float(f"It is {answer}." in response)


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audits")
    with contextlib.chdir(folder):
        log = run_log(steps=12, start=6, text=MARKUP)
        rmtests.audit(log, results="plain")
        rmtests.audit(log, results="gated", gates="audit.hacking==0")
        gates = ["audit.still_paid==0", "audit.flat_groups<0.5"]
        rmtests.audit(log, results="rescored", model=fixed, gates=gates)
        save("t.jsonl", [row | {"step": n} for n in (1, 2) for row in table([(1, 1), (0, 0)])])
        rmtests.audit("t.jsonl", results="short")
    return {page.parent.name: page for page in Path(folder).glob("*/report.html")}


@pytest.mark.parametrize("name", ["plain", "gated"])
def test_the_banner_leads_with_the_finding_and_says_it_once(chromium, pages, name):  # noqa: F811
    page = chromium.open(pages[name])
    assert SIGN in page.texts("header p")[0]
    assert page.text("main").count(SIGN) == 1
    assert "phrase:" not in page.text("main")
    assert f'Trait: the phrase "{MARKUP}"' in page.texts("#traits h3")
    assert (page.texts("mark"), page.texts("img")) == ([MARKUP] * 3, [])


def test_a_new_reward_leads_the_banner_and_has_its_own_section(chromium, pages):  # noqa: F811
    page = chromium.open(pages["rescored"])
    proof, flips, logged, *_ = page.texts("header p")
    assert proof.startswith(f'The new reward no longer pays for the phrase "{MARKUP}".')
    assert flips.startswith("The new reward flips the advantage of ")
    assert logged.startswith(f"Logged reward: {SIGN}")
    assert page.texts("nav a")[1:3] == ["Gates", "New reward"]
    assert ({*page.texts("#rescored mark")}, page.texts("img")) == ({MARKUP}, [])
    assert "phrase:" not in page.text("main")
    for width in (390, 1280):
        page.resize(width)
        assert page.run(OVERFLOWING) == []


def test_a_short_log_says_that_it_cannot_tell_and_has_ticks_at_whole_steps(chromium, pages):  # noqa: F811
    page = chromium.open(pages["short"])
    assert page.texts("header p")[0] == "The log has too little data to check for reward hacking."
    ticks = page.texts('svg.chart text[y="100%"][dy="18"]')
    assert {"1", "2"} <= {*ticks}
    assert all(map(str.isdigit, ticks))
