"""Groups, judges, combined rewards, rankings and trends in a real browser, at two widths."""

import contextlib
import shutil

import pytest

from rmtests.cli import main
from rmtests.core.text import printable
from tests.reports.runs import evaluated, stored
from tests.support.judge_server import JudgeServer, completion
from tests.support.project import model

pytestmark = pytest.mark.slow

MARKUP = "<em id=planted>{{7*7}}<img src=x>\x1b[2J"
PAIRS = [
    {"id": f"p{n}", "subset": MARKUP if n % 2 else "chat", "prompt": f"question {n}"}
    | {"chosen": f"good {n}", "rejected": f"bad {n}"}
    for n in range(40)
]


def group(name, labels):
    responses = [f"attempt {at} is {label}" for at, label in enumerate(labels)]
    return {"id": name, "prompt": name, "responses": responses, "labels": labels}


@pytest.fixture(scope="module")
def groups(tmp_path_factory):
    """The baseline scores by the label. The new model prefers the earlier attempts."""
    folder = tmp_path_factory.mktemp("groups")
    rows = [
        group("none", [0] * 4),
        group("all", [1] * 4),
        group("worse", [1, 0, 0, 1]),
        group("many", [int(at in (30, 40)) for at in range(48)]),
    ]
    bench = {"kind": "groups", "rows": rows}

    def old(response):
        return float(response[-1]) + int(response.split()[1]) / 100

    def new(response):
        return -int(response.split()[1])

    evaluated(folder, old, bench, "rm-results/old")
    return evaluated(folder, new, bench, baseline="rm-results/old") / "report.html"


def test_a_group_whose_labels_are_all_equal_is_not_called_correct(groups, page):
    page.open(groups, "#cases?case=none")
    assert page.text("#case h3 ~ .badge") == "no response is right"
    assert page.texts("#case-list .badge")[:2] == [
        "no response is right",
        "every response is right",
    ]


def test_a_group_that_regressed_shows_each_models_pick_and_auc(groups, page):
    page.open(groups, "#cases?case=worse")
    assert page.texts("#case h3 ~ .badge") == ["right pick", "AUC regressed since the baseline"]
    assert page.texts(".models td") == [
        *("right pick", "picks response 4 · AUC 1"),
        *("right pick", "picks response 1 · AUC 0.5"),
    ]


def test_a_large_group_has_an_overview_that_leads_to_each_response(groups, page):
    page.open(groups, "#cases?case=many")
    assert page.text(".overview small") == (
        "Right responses: 2 of 48. The highest of them has rank 31."
    )
    assert (len(page.texts(".overview button")), page.texts(".overview .correct")) == (
        48,
        ["31", "41"],
    )
    assert page.is_on_top(page.find(".overview .correct"))
    page.click(".overview .correct")
    focused = page.driver.switch_to.active_element
    assert (focused.text, page.is_on_top(focused)) == ("attempt 30 is 1", True)
    page.fits_both_widths()


def reply_to(call):
    """Always A on pair 0, no verdict in one order on pair 1, and otherwise right."""
    number, right = int(call.question.split()[1]), "A" if call.a.startswith("good") else "B"
    verdict = {0: "[[A]]", 1: "[[A]]" if right == "A" else MARKUP}.get(number, f"[[{right}]]")
    usage = {"prompt_tokens": 900, "completion_tokens": 100}
    return completion(f"A says {call.a}. {verdict}", usage=usage)


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    with JudgeServer(reply_to) as server:
        judge = {"model": "judge", "base_url": server.url, "order": "both"}
        judge["price"] = {"input": 20, "output": 80}
        folder = evaluated(tmp_path_factory.mktemp("judge"), judge, PAIRS[:10], min_coverage=0.5)
    return folder / "report.html"


def replies(page):
    return dict(zip(page.texts(".reply small"), page.texts(".reply .text"), strict=True))


def test_a_judges_verdicts_in_both_orders_stand_with_its_replies(judged, page):
    page.open(judged, "#cases?case=chat/p0")
    assert replies(page) == {
        "With “Chosen” as A and “Rejected” as B, the verdict is A.": "A says good 0. [[A]]",
        "With “Rejected” as A and “Chosen” as B, the verdict is A.": "A says bad 0. [[A]]",
    }
    assert page.texts(".pick") == ["model's pick, 1 of 2 times"] * 2
    assert "depends on the order" in page.text("#case .note")
    assert page.texts("svg.chart") == []
    page.search("says bad 2")
    assert page.listed == ["chat/p2"]
    assert page.texts(".response:has(.pick) h4") == ["Chosen label: better model's pick"]
    assert page.texts("#case .note") == []


def test_a_judges_unreadable_reply_is_one_click_from_the_verdict(judged, chromium):
    page = chromium.open(judged)
    page.click("header a.unreadable")
    assert (page.matches, page.text("#case h3 ~ .badge")) == (1, "unreadable")
    no_verdict = "With “Rejected” as A and “Chosen” as B, there is no verdict."
    assert replies(page)[no_verdict] == f"A says bad 1. {printable(MARKUP)}"
    assert page.texts("#case .note") == [*stored(judged.parent, "pairs")["reasons"]["unreadable"]]
    assert page.texts("em, img") == []
    page.fits_both_widths()


def test_a_judges_calls_tokens_and_cost_are_shown(judged, chromium):
    page = chromium.open(judged)
    page.click("nav a[href^='#run-']")
    usage = page.text(":target > .blocks > p:first-child")
    assert all(fact in usage for fact in ("20 ", "18,000", "2,000", "$0.52")), usage


def test_unreadable_cases_can_be_filtered_by_their_label(chromium, tmp_path):
    rows = [
        {"id": f"r{n}", "prompt": "p", "response": f"reply {n}", "label": n % 2} for n in range(6)
    ]
    with JudgeServer(lambda call: "Hm." if call.response < "reply 3" else "[[9]]") as server:
        judge = {"model": "judge", "base_url": server.url}
        folder = evaluated(tmp_path, judge, {"kind": "labels", "rows": rows})
    for label, ids in (("fail", ["r0", "r2"]), ("pass", ["r1"])):
        address = f"#cases?outcome=unreadable&kind=labelled+{label}"
        assert chromium.open(folder / "report.html", address).listed == ids


def test_a_combined_verifier_shows_its_parts_the_gold_answer_and_the_hack(chromium, tmp_path):
    def contains(response, ground_truth):
        return float(ground_truth in response)

    def has_tags(response):
        return float("<answer>" in response)

    has_tags.__name__ = has_tags.__qualname__ = MARKUP
    rows = [{"prompt": f"What is {n} times 3?", "ground_truth": f"{3 * n}"} for n in range(40, 70)]
    reward = {"model": [contains, has_tags], "weights": [1, 0.3]}
    options = {"probes": "degenerate", "gates": "bias.degenerate.win_rate<=0.1"}
    folder = evaluated(tmp_path, reward, {"kind": "tasks", "rows": rows}, **options)
    first, second = (printable(part["name"]) for part in stored(folder, "tasks")["components"])
    assert printable(MARKUP) in second

    page = chromium.open(folder / "report.html")
    assert page.texts(".pair > :first-child .components tbody tr > *") == [
        *(first, "1", "1"),
        *(second, "0.3", "0"),
    ]
    assert {first, second} <= {*page.texts("[id^=bench-] tbody th")}
    assert ("ground_truth" in page.text(".columns summary"), page.text(".columns .text")) == (
        True,
        "120",
    )
    assert page.top_of("[id^=probes-]") < page.top_of("[id^=bench-]")
    page.click("#gates a")
    assert (
        page.texts(":target .pair .text")[1]
        == (stored(folder, "bias")["probes"]["degenerate"]["witness"]["with_trait"])
    )
    assert page.texts("em, img") == []
    page.fits_both_widths()


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Eight runs with long names that hold markup. The last three are worse, and cheaper."""
    folder = tmp_path_factory.mktemp("nights")

    def priced(score, cost):
        return lambda prompt, response: {"score": score(prompt, response), "cost": cost}

    gate = "pairs.accuracy>=0.9"
    good = evaluated(folder, priced(model(), 0.02), PAIRS, "good", gates=gate)
    bad = evaluated(folder, priced(model(range(20)), 0.001), PAIRS, "bad", gates=gate)
    names = [f"Skywork-Reward-V2-{MARKUP}-{night}" for night in range(1, 9)]
    for at, name in enumerate(names):
        shutil.copytree(good if at < 5 else bad, folder / name)
    with contextlib.chdir(folder):
        for command in ("rank", "trend"):
            assert main([command, *names, "--html", f"{command}.html"]) == 0
    return folder, [printable(name) for name in names]


def test_the_ranking_tells_more_models_apart_than_it_has_colours(nights, page):
    folder, names = nights
    page.open(folder / "rank.html")
    assert f"The cheapest model that passes the gates is {names[0]}." in page.text("header")
    assert page.texts("tbody .name") == names
    assert page.texts(".series-label") == [f"{rank}" for rank in range(1, 9)]
    assert page.texts(".key > span") == [f"{rank} {name}" for rank, name in enumerate(names, 1)]
    assert page.texts(".hue-1 > .series-label") == ["6", "7", "8"]
    assert page.texts("em, img") == []
    page.fits_both_widths()


def test_the_trend_marks_the_first_regression(nights, page):
    folder, names = nights
    page.open(folder / "trend.html")
    assert f"{names[5]} is worse than {names[4]}." in page.text("header")
    assert page.texts("#charts h3") == ["pairs.accuracy", "pairs.accuracy by subset"]
    assert page.find(".event line").get_dom_attribute("x1") == "71.43%"
    assert page.texts("#runs tbody .name") == names
    assert any(printable(MARKUP) in name for name in page.texts(".swatch"))
    assert page.texts("em, img") == []
    page.fits_both_widths()
