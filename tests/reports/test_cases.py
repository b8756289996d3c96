"""The case browser in real browsers: finding a case, and reading each kind of case."""

import pytest
from selenium.webdriver import ActionChains, Keys

from rmtests.cli import main
from rmtests.reports.html import cases as html_cases
from tests.reports.runs import MODELS, evaluated, support_bench, with_cases

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def two_benches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    results = evaluated(folder, "baseline:length", [support_bench(folder), "starter"])
    # A large report has many blocks, and a case's texts may lie in any earlier one.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(html_cases, "_CHARACTERS_PER_BLOCK", 1000)
        assert main(["report", str(results)]) == 0
    return results / "report.html"


def test_filters_and_search_narrow_the_list(weak_in_german, page):
    page.open(weak_in_german / "report.html")
    assert (page.matches, len(page.listed)) == (60, 50)
    page.click("#more")
    assert len(page.listed) == 60
    page.choose(scope="billing", outcome="wrong")
    assert page.listed == [f"billing/q{n}" for n in range(40, 60, 2)]
    page.choose(order="margin")
    assert page.listed[0] == "billing/q58"
    page.search("FRAGE number 44?")
    assert page.listed == ["billing/q44"]
    assert page.texts("#case .pair mark") == ["Monday", "46", "Friday", "1"]
    page.choose(scope="language.en")
    assert (page.matches, page.text("#case")) == (0, "")
    page.click("#clear")
    assert page.matches == 60
    page.search("shipping/q7")
    assert page.listed == ["shipping/q7"]


def test_the_phrase_is_marked_and_either_apostrophe_finds_the_other(weak_in_german, page):
    page.open(weak_in_german / "report.html", "#cases?search=monday and it's")
    assert page.matches == 60
    assert "".join(page.texts("#case .hit")) == "Monday and it’s"
    assert page.texts("#case .pair .text")[0] == "Your parcel left on Monday and it’s worth 2"


def test_an_address_gives_the_same_view_and_back_steps_through_cases(two_benches, page):
    page.open(two_benches)
    page.search("your")
    page.choose(outcome="miss")
    found, listed = page.matches, page.listed
    for place in (2, 3, 4):
        page.click(f"#case-list li:nth-child({place}) button")
    address = page.address
    for place in (3, 2, 1):
        page.back()
        assert (page.matches, page.text("#case h3")) == (found, listed[place - 1])
    page.back()
    page.back()
    assert page.matches == 420

    page.open(two_benches, address)
    assert (page.matches, page.listed, page.text("#case h3")) == (found, listed, listed[3])
    page.choose(bench="support")
    assert 0 < page.matches < found


def test_the_menu_leads_back_to_the_view_on_screen_and_the_address_has_it(weak_in_german, page):
    page.open(weak_in_german / "report.html").search("frage")
    page.click("#case-list li:nth-child(3) button")
    view = page.listed, page.text("#case h3")
    page.click("nav a[href='#gates']")
    page.click("nav a[href^='#cases']")
    assert (page.listed, page.text("#case h3")) == view
    page.open(weak_in_german / "report.html", page.address)
    assert (page.listed, page.text("#case h3")) == view


def test_the_arrow_keys_make_one_entry_in_the_history_and_keep_the_focus_in_view(
    weak_in_german, chromium
):
    page = chromium.open(weak_in_german / "report.html", width=390)
    page.click("#case-list li:nth-child(2) button")
    ActionChains(page.driver).send_keys(Keys.DOWN * 48).perform()
    # These go past the first 50 cases, so the list must grow.
    page.settle().press(*[Keys.DOWN] * 5)
    assert page.text("#case h3") == page.listed[54]
    assert page.is_on_top(page.driver.switch_to.active_element)
    assert page.is_on_top(page.find("#case h3"))
    page.back()
    assert page.text("#case h3") == page.listed[1]
    page.back()
    assert (page.address, page.text("#case h3")) == ("", page.listed[0])


def test_a_link_to_what_is_not_there_says_so(weak_in_german, page):
    path = weak_in_german / "report.html"
    assert page.open(path, "#cases?case=q999").text("#case") == "This page has no case q999."
    page.open(path, "#cases?outcome=wrong&case=billing/q0")
    assert page.text("#case h3") == "billing/q0"
    assert page.text("#case .note") == "This case does not match the filters."
    assert page.open(path, "#cases?case=shipping/q57").text("[aria-current] code") == "shipping/q57"
    assert page.open(path, "#cases?bench=support&scope=returns").matches == 0


def test_it_works_by_keyboard(weak_in_german, page):
    page.open(weak_in_german / "report.html")

    def tab_to(selector):
        for _ in range(20):
            page.press(Keys.TAB)
            if page.run("return document.activeElement.matches(arguments[0])", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("#gates a")
    page.press(Keys.ENTER)
    assert page.matches == 20
    tab_to("#clear")
    page.press(Keys.ENTER, Keys.TAB, Keys.DOWN, Keys.DOWN, Keys.UP, Keys.TAB)
    assert page.text("#case h3") == "shipping/q1"
    assert page.find("#more").is_displayed()
    assert page.run("return document.activeElement.id") == "case"


def test_another_case_opens_at_its_top(weak_in_german, page, tmp_path):
    long = {"prompt": "line\n" * 99, "chosen": ["a\n" * 99], "rejected": ["b\n" * 99]}
    page.open(with_cases(weak_in_german, tmp_path / "long.html", long, long, long))
    for choose in (lambda button: button.click(), lambda button: button.send_keys(Keys.DOWN)):
        page.run("document.querySelector('#case .command').scrollIntoView(false)")
        assert page.top_of("#case h3") < 0
        choose(page.find("#case-list li:nth-child(2) button"))
        assert 0 < page.settle().top_of("#case h3") < 100
    assert page.text("#case h3") == "case-2"


def test_the_label_and_the_models_pick_are_each_marked(weak_in_german, page):
    page.open(weak_in_german / "report.html", "#cases?outcome=wrong")
    wrong = ["Chosen label: better ", "Rejected label: worse model's pick"]
    assert page.texts(".response h4") == wrong
    page.choose(outcome="correct")
    assert page.texts(".response h4") == [
        "Chosen label: better model's pick",
        "Rejected label: worse ",
    ]


def test_a_solution_shows_the_labelled_step_and_the_models(chromium, tmp_path):
    (tmp_path / "models.py").write_text(MODELS, "utf-8")
    rows = [{"prompt": f"Sum {n}", "steps": ["a", "b", "c"], "label": n} for n in (-1, 1, 2)]
    model, bench = "py:models.py:doubts_step_one", {"kind": "steps", "rows": rows}
    folder = evaluated(tmp_path, model, bench, gates="steps.error_acc>0.9")
    page = chromium.open(folder / "report.html")
    page.click("#gates a")
    assert page.listed == ["row-3"]
    assert "First error by the label: step 2. By the model: step 1." in page.text("#case")
    assert page.text(".first-error .text") == "c"


def test_a_trajectory_is_a_conversation_in_which_text_stays_text(page, tmp_path):
    markup = "<em id=planted>x</em>"
    call = {"type": "function", "function": {"name": markup, "arguments": '{"city": "Oslo"}'}}
    asks = {"role": "assistant", "content": "", "reasoning_content": markup, "tool_calls": [call]}
    told = {"role": "tool", "name": markup, "content": "4 °C"}
    row = {
        "prompt": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Oslo?"},
        ],
        "tools": [{"type": "function", "function": {"name": markup}}],
        "chosen": [asks, told, {"role": "assistant", "content": "It is 4 °C."}],
        "rejected": [
            {"role": "assistant", "content": "Hot."},
            told,
            {"role": "assistant", "content": "No."},
        ],
    }
    page.open(evaluated(tmp_path, "baseline:length", [row]) / "report.html")
    assert page.text("#case-list small") == "Oslo?"
    assert page.texts(".prompt h5") == ["tools", "system", "user"]
    chosen = ".pair > :first-child"
    assert page.texts(f"{chosen} h5") == ["assistant", f"tool · {markup}", "assistant"]
    assert page.texts(f"{chosen} summary") == ["Reasoning", f"Calls {markup}"]
    assert page.texts(f"{chosen} .text")[0::2] == [markup, "4 °C"]
    assert "Oslo" in page.text(f"{chosen} .call .text")
    assert page.texts(".differs .text")[-3:] == ["It is 4 °C.", "Hot.", "No."]
    assert page.texts("em") == []
    page.search("4 °c")
    assert page.matches == 1


def test_labelled_responses_show_label_score_verdict_and_reasons(weak_in_german, page, tmp_path):
    def labelled(labels, scores, **more):
        answers = [
            {"kind": "score", "response": at, "score": s} | more for at, s in enumerate(scores)
        ]
        texts = {"chosen": [], "rejected": [], "responses": [f"text {s}" for s in scores]}
        return texts | {"labels": labels, "pass_fail": True, "answers": answers, "outcome": "wrong"}

    false_pass = labelled([0], [0.9], reply="<em>Fine.</em>", components={"<em>format</em>": 0.25})
    group = labelled([1, 0, None], [0.5, 2, 1])
    page.open(with_cases(weak_in_german, tmp_path / "labels.html", false_pass, group))
    assert page.text(".response h4") == "Response label: fail model: pass"
    assert page.texts(".components tbody tr > *") == ["<em>format</em>", "0.25"]
    assert (page.text(".reply .text"), page.texts("em")) == ("<em>Fine.</em>", [])
    page.click("#case-list li:nth-child(2) button")
    assert page.texts(".response .text") == ["text 2", "text 1", "text 0.5"]
    assert page.texts(".response .badge") == [
        "label: fail",
        "model's pick",
        "no label",
        "label: pass",
    ]


def test_false_passes_come_first_and_the_confusion_matrix_opens_them(page, tmp_path):
    graded = [(1, 0.9), (1, 0.1), (0, 0.2), (None, 0.7), (0, 0.8)]
    rows = [
        {"id": f"r{at}", "prompt": f"p{at}", "response": str(score), "label": label}
        for at, (label, score) in enumerate(graded)
    ]
    bench = {"kind": "labels", "rows": rows, "unlabelled": "other"}
    folder = evaluated(tmp_path, lambda prompt, response: float(response), bench)
    assert page.open(folder / "report.html").listed == ["r4", "r0", "r1", "r2", "r3"]
    page.choose(outcome="unlabelled")
    assert page.text(".response h4") == "Response no label model: pass"
    page.click(".heat a")
    assert page.listed == ["r4"]
