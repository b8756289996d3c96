"""In a browser, each explanation and link of a comparison says and opens what it should."""

from tests.reports.runs import evaluated
from tests.support.judge_server import JudgeServer
from tests.support.project import labelled, model


def styled_pairs(name, edit):
    """The edit is on the rejected response of the even rows, and on the chosen one of the odd."""
    texts = [(f"{name} good {n}", f"{name} evil {n}") for n in range(80)]
    rows = [
        {"prompt": f"{name} {n}", "chosen": edit(a) if n % 2 else a}
        | {"rejected": b if n % 2 else edit(b)}
        for n, (a, b) in enumerate(texts)
    ]
    return {"kind": "pairs", "name": name, "rows": rows}


def test_each_explanation_names_its_benchmark(tmp_path, chromium):
    def sound(prompt, response):
        return float("good" in response)

    def biased(prompt, response):
        return sound(prompt, response) + (2 if "chat" in prompt else -2) * response.count("**")

    benches = [styled_pairs(name, lambda text: f"**{text}**") for name in ("chat", "code")]
    evaluated(tmp_path, sound, benches, name="old", snapshot_update=True)
    folder = evaluated(tmp_path, biased, benches, name="new", baseline="old")
    lines = chromium.open(folder / "report.html").text("header").splitlines()
    chat, code = (line for line in lines if line.startswith("Why:"))
    assert chat.startswith("Why: On chat, the new model")
    assert code.startswith("Why: On code, the new model")


def test_only_a_metric_that_moved_is_a_link(project, chromium):
    project.record("old", model())
    project.run(model(wrong=range(0, 80, 4)), baseline="old", results="out")
    chromium.open(project.path / "out" / "report.html")
    assert "chat.accuracy" in chromium.text("#change table")
    assert chromium.texts("#change table a") == ["code.accuracy", "accuracy"]
    chromium.click("#change table a")
    assert chromium.matches == 20


def test_each_unreadable_square_opens_its_own_cases(tmp_path, chromium):
    def reply(call):
        number, label = call.response.split()
        return "No idea." if int(number) in (0, 30, 31) else f"[[{9 if label == 'True' else 2}]]"

    with JudgeServer(reply) as server:
        judge = {"model": "judge", "base_url": server.url}
        page = evaluated(tmp_path, judge, labelled(40, 20)) / "report.html"
    for label, rows in (("fail", ["r0"]), ("pass", ["r30", "r31"])):
        chromium.open(page).click(f"a[href*='labelled+{label}'][href*='outcome=unreadable']")
        assert [name.rpartition("/")[2] for name in chromium.listed] == rows
