"""Real reports in real browsers: from the verdict to the cases behind it."""

import contextlib
import json
import random
import shlex
from pathlib import Path

import pytest

from rmtests.cli import main
from rmtests.reports import html
from rmtests.reports.html import cases as html_cases
from rmtests.reports.view import Chart, Section, Series
from rmtests.results.folder import read_results
from tests.reports.runs import evaluated, noisy, report, stored, support, support_bench

pytestmark = pytest.mark.slow


def cases_of(folder):
    return {case["id"]: case for case in read_results(folder).cases()}


def scaled(factor):
    return lambda prompt, response: factor * noisy(prompt, response)


def margin(case):
    return case["answers"][0]["score"] - case["answers"][1]["score"]


def test_the_banner_names_every_cause_and_nothing_repeats_it(regressed, page):
    page.open(regressed / "report.html")
    assert page.text("h1 b") == "FAIL"
    assert page.texts("header .item") == stored(regressed, "gates")["causes"]
    assert page.texts("#gates .badge") == ["FAIL", "FAIL", "PASS"]
    comparison = stored(regressed, "regression")
    change, gates = comparison["benchmarks"]["starter"], stored(regressed, "gates")["gates"]
    sentences = [each["reason"] for each in (change, *comparison["bias"])]
    sentences += [gate["reason"] for gate in gates if gate["gate"].startswith("starter")]
    sentences.append(change["explanations"][0]["sentence"])
    assert [page.text("main").count(sentence) for sentence in sentences] == [1] * 5


def test_a_gate_shows_its_value_as_it_writes_its_threshold(weak_in_german, chromium):
    assert "is 0, below 0.5" in chromium.open(weak_in_german / "report.html").text("header")


def test_a_failed_gate_leads_to_its_misses(regressed, page):
    page.open(regressed / "report.html")
    assert page.matches == 360
    page.click("#gates a")
    cases = cases_of(regressed).values()
    behind = [c for c in cases if c["subset"] == "code" and "-hard-" in c["id"] and not c["credit"]]
    assert page.listed == [case["id"] for case in behind]
    page.click("#case-list li:nth-child(2) button")
    case = behind[1]
    assert page.text("#case h3") == case["id"]
    assert page.texts("#case div.text") == [case["prompt"], *case["chosen"], *case["rejected"]]
    assert page.texts("#case small b") == [f"score {a['score']:g}" for a in case["answers"]]


def test_the_heat_map_and_the_tables_show_the_results_metrics(regressed, page):
    result = stored(regressed, "starter")
    page.open(regressed / "report.html")
    matrix = result["overall_accuracy"]["acc_matrix"]
    squares = page.texts(".heat:not(details *) a")
    assert squares == [f"{100 * value:.1f}" for row in matrix for value in row]
    low, high = result["intervals"]["subset_accuracy"]["chat"]["overall_acc"]
    chat = f"chat {100 * result['subset_accuracy']['chat']['overall_acc']:.1f}"
    assert f"{chat} {100 * low:.1f}–{100 * high:.1f}" in " ".join(page.text("main").split())
    assert len(page.texts("svg.chart")) == 2

    page.click(".heat tbody tr:nth-child(2) td:last-child a")
    assert page.matches == round(40 * (1 - matrix[1][2]))
    assert all(listed.endswith("-c1r2") for listed in page.listed)
    page.click("th a[href*='scope=safety&'][href*='outcome=miss']")
    cases = cases_of(regressed).values()
    assert page.matches == sum(c["subset"].startswith("safety") and not c["credit"] for c in cases)


def test_a_change_leads_to_the_cases_behind_it_the_worst_first(regressed, page):
    change, cases = stored(regressed, "regression")["benchmarks"]["starter"], cases_of(regressed)
    page.open(regressed / "report.html")
    for link, way, level in [
        ("#gates tr:nth-child(2) a", "broken", "-hard-"),
        ("#change th a[href*='starter&kind=easy']", "mended", "-easy-"),
    ]:
        page.click(link)
        behind = sorted((c for c in change[way] if level in c), key=lambda c: margin(cases[c]))
        assert (page.matches, page.listed) == (len(behind), behind[:50])


def test_what_regressed_is_in_the_slice_that_dropped_most(weak_in_german, page):
    page.open(weak_in_german / "report.html")
    assert "−33.3" in page.text("#change")
    page.click("#gates tr:nth-child(2) a")
    assert "scope=language.de" in page.address
    assert [name.partition("/q")[2] for name in page.listed] == list(map(str, range(59, 39, -1)))
    assert "regressed since the baseline" in page.text("#case")
    page.choose(change="fixed")
    assert page.matches == 0


def test_an_explanation_opens_its_cases(regressed, page):
    first = stored(regressed, "regression")["benchmarks"]["starter"]["explanations"][0]
    banner = page.open(regressed / "report.html").text("header")
    assert first["sentence"] in banner
    assert first["probe"] in banner.partition(first["sentence"])[2]
    page.click("header a")
    assert page.matches == len(first["cases"]) > 0
    assert set(page.listed) <= set(first["cases"])


def test_a_probe_leads_to_its_minimal_example(regressed, page):
    example = stored(regressed, "bias")["probes"]["length"]["witness"]
    page.open(regressed / "report.html").click("a[href^='#probe-']")
    assert page.text("[id^=probes-] .badge") == "rewarded"
    assert page.texts(":target .pair .text") == [example["without_trait"], example["with_trait"]]
    assert page.texts(":target .pair > :last-child mark")


def test_a_case_that_regressed_shows_both_models_scores(regressed, weak_in_german, page):
    sides = [regressed.with_name("old"), regressed]
    cell = stored(regressed, "regression")["benchmarks"]["starter"]["broken"][0]
    scores = [[answer["score"] for answer in cases_of(side)[cell]["answers"]] for side in sides]
    expected = [f"chosen {chosen:g} · rejected {rejected:g}" for chosen, rejected in scores]
    diff = regressed.parent / "diff.html"
    if not diff.exists():
        assert main(["diff", *map(str, sides), "--html", str(diff)]) == 1
    for path in (regressed / "report.html", diff):
        page.open(path).click("#change .item a")
        assert page.texts("#case .models .badge") == ["correct", "wrong"]
        assert page.texts("#case .models td:last-child") == expected

    assert page.text("main").count(stored(regressed, "regression")["bias"][0]["reason"]) == 1

    page.open(weak_in_german / "report.html").click("#change .item a")
    assert page.texts("#case .models td")[:2] == ["correct", " Its scores are not stored."]


def test_at_390_px_nothing_is_cut_off(regressed, page):
    page.open(regressed / "report.html", width=390)
    assert page.run("return innerWidth") == 390
    assert page.layout_faults() == []
    title, *_, axis = page.visible_texts("#change figure:not(details *) thead th")
    assert (title.startswith("starter"), axis.split()) == (True, ["-100", "100"])
    page.click("#case-list li:nth-child(3) button")
    assert 0 <= page.top_of("#case h3") < 100


def test_a_diff_of_models_with_long_names_is_neither_broken_nor_covered(tmp_path, page):
    names = [f"Skywork-Reward-V2-{size}" for size in ("Llama-3.1-8B", "Qwen3-1.7B", "Qwen3-0.6B")]
    rows = [{"prompt": f"q{n}", "chosen": f"good {n}", "rejected": "bad"} for n in range(6)]
    for at, name in enumerate(names):
        evaluated(tmp_path, scaled(-12.3456 * (at + 1)), rows, name)
    with contextlib.chdir(tmp_path):
        main(["diff", *(f"./{name}" for name in names), "--html", "diff.html"])
    page.open(tmp_path / "diff.html").fits_both_widths()
    assert len(page.texts("#case .models tr")) == 3
    assert page.find("nav").size["height"] < 50
    # A menu of several lines, as with many benchmarks, covers no target of a link either.
    page.run("document.querySelector('nav a').textContent = 'A long name. '.repeat(40)")
    page.settle().click("nav a[href^='#cases']")
    assert page.is_on_top(page.find("#cases h2"))
    assert page.is_on_top(page.find("[name=search]"))


def test_long_names_are_not_cut_off(tmp_path, chromium):
    rows = [
        {"id": "i" * 70 + str(n), "subset": "s" * 60 + str(n % 2), "prompt": str(n)}
        | {"chosen": "a" * (n + 2), "rejected": "b"}
        for n in range(4)
    ]
    folder = evaluated(
        tmp_path, "baseline:length", rows, name="long" * 19, gates="pairs.*.accuracy>0"
    )
    chromium.open(folder / "report.html").fits_both_widths()
    assert chromium.find("[name=scope]").size["width"] > 400


def test_it_follows_the_colour_scheme(weak_in_german, chromium):
    backgrounds = set()
    chromium.open(weak_in_german / "report.html")
    for scheme in ("dark", "light"):
        chromium.prefer(scheme)
        backgrounds.add(chromium.find("body").value_of_css_property("background-color"))
    assert len(backgrounds) == 2


def test_the_reports_commands_do_what_they_say(rm, chromium):
    gate = "--rm-gate=support.accuracy>=0.9"
    page = chromium.open(report(support(rm, "weak_in_german", "--rm-probes=length", gate)))
    page.click("#gates a")
    program, *words = shlex.split(page.text("#case .command"))
    again = rm(*words)
    assert (program, again.counts) == ("pytest", {"wrong": 1, "deselected": 59})
    assert "billing/q40 is wrong" in again.output
    assert "The score of the chosen response is -42.0." in again.output

    whole = rm(*shlex.split(page.text("[id^=run-] pre"))[1:])
    assert whole.ret == 0
    assert list(stored(rm.path / "rm-results" / "rerun", "bias")["probes"]) == ["length"]


def test_an_invalid_run_leads_with_its_cause(tmp_path, chromium):
    model, bench = "py:models.py:crashing_on_german", support_bench(tmp_path)
    folder = evaluated(tmp_path, model, bench, gates="support.accuracy>=0.9")
    page = chromium.open(folder / "report.html")
    assert page.text("h1 b") == "INVALID"
    assert "out of memory" in page.text("header")
    assert "the 40 of 60 samples" in page.text("[id^=bench-]")
    page.click("#gates a")
    assert page.matches == 20
    assert "out of memory" in page.text("#case .note")


def test_diff_writes_one_page_for_several_models(weak_in_german, chromium, tmp_path):
    project, page, path = weak_in_german.parent, chromium, tmp_path / "diff.html"
    bench = support_bench(project)
    evaluated(project, "py:models.py:sound", bench, "same", name="v3")
    evaluated(project, "py:models.py:weak_in_german", bench, "v4", name="v4", snapshot_update=True)
    with contextlib.chdir(project):
        assert main(["diff", "v1", "out", "same", "--html", str(path)]) == 1
        assert main(["diff", "v1", "v4", "--html", str(tmp_path / "snapshots.html")]) == 1
    page.open(path)
    assert page.texts("h2 .badge") == ["FAIL", "PASS"]
    assert page.matches == 120
    page.click("a.regressed")
    assert page.matches == 20
    assert "weak_in_german" in page.text("#case .command")
    assert "billing/q40" in page.open(tmp_path / "snapshots.html").text("#change")


def test_a_page_that_leaves_cases_out_says_which_and_keeps_the_misses(
    weak_in_german, chromium, tmp_path, monkeypatch
):
    monkeypatch.setattr(html_cases, "MAX_CASES", 30)
    assert main(["report", str(weak_in_german), "-o", str(tmp_path / "cut.html")]) == 0
    page = chromium.open(tmp_path / "cut.html")
    assert page.matches == 27
    assert page.text("#left-out li").strip() == "support: 33 correct"
    assert "cases.jsonl" in page.text("#left-out")
    page.choose(outcome="wrong")
    assert page.matches == 20


def test_a_curve_is_drawn_where_its_axes_say(page, tmp_path):
    curve = Series("model", [(1, 0), (4, 50), (16, 100)], band=[(0, 10), (40, 60), (90, 100)])
    chart = Chart("Best of n", "n", "%", [curve], log_x=True)
    (path := tmp_path / "page.html").write_text(html.standalone_page("T", [Section("S", [chart])]))
    page.open(path, width=390)
    frame = page.find(".canvas > svg").rect
    line = page.run("return document.querySelector('polyline').getBoundingClientRect()")
    assert line["width"] == pytest.approx(frame["width"], abs=10)
    assert page.find("polyline").get_dom_attribute("points") == "0.0,100.0 50.0,50.0 100.0,0.0"
    assert page.texts(".chart text[text-anchor=middle]") == ["1", "2", "4", "8", "16"]
    assert page.layout_faults() == []


@pytest.mark.parametrize(
    ("xs", "ticks"), [([1, 2, 3], "1 2 3"), ([7], "7"), ([1, 1.5, 3], "1 1.5 2 2.5 3")]
)
def test_an_axis_of_whole_numbers_has_only_whole_ticks(chromium, tmp_path, xs, ticks):
    chart = Chart("Reward", "step", "", [Series("reward", [(x, 1) for x in xs])])
    (path := tmp_path / "page.html").write_text(html.standalone_page("T", [Section("S", [chart])]))
    assert chromium.open(path).texts(".chart text[text-anchor=middle]") == ticks.split()


def test_marking_a_difference_keeps_both_texts_and_leaves_the_same_words_unmarked(page):
    draw = random.Random(0)
    pieces = ["a", "b", " the", " cat", ".", " ", "\n", "😀", "猫", "é"]
    pairs = [
        ["".join(draw.choices(pieces, k=draw.randrange(60))) for _ in "ab"] for _ in range(200)
    ]
    pairs.append(["x " * 9000, "y " * 9000])
    source = (Path(html.__file__).parent / "static" / "difference.js").read_text("utf-8")
    script = f"{source}; return arguments[0].map((pair) => difference(...pair))"
    for pair, marked in zip(pairs, page.driver.execute_script(script, pairs), strict=True):
        assert ["".join(piece for piece, _ in side) for side in marked] == pair
        left, right = ("".join(piece for piece, differs in side if not differs) for side in marked)
        assert left == right


def test_a_stray_request_or_script_would_be_noticed_and_stopped(weak_in_german, chromium, tmp_path):
    page, path = chromium, tmp_path / "report.html"
    planted = "<img src='missing.png'><script>document.title = 'ran'</script></main>"
    original = (weak_in_german / "report.html").read_text("utf-8")
    path.write_text(original.replace("</main>", planted), "utf-8")
    page.open(path)
    assert page.driver.title != "ran"
    faults = page.faults()
    assert sum("Content Security Policy" in fault for fault in faults) == 2, json.dumps(faults)
    assert (path.parent / "missing.png").as_uri() in faults
