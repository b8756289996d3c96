import csv
import json
import random
import shlex
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from perf import review_precision
from rmtests import evaluate
from tests.support.judge_server import JudgeServer

# People got these two wrong.
MISLABELLED = (3, 8)


def truth(response):
    return int(response.split()[-1]) % 2


def confident(response):
    """Right on every row, and surer with each."""
    number = int(response.split()[-1])
    return 0.5 + (0.1 + number / 200) * (1 if number % 2 else -1)


def label(n):
    return bool(n % 2) != (n in MISLABELLED)


def sheet(name="review.csv"):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def answer(decide=truth, source="review.csv", name="answers.csv"):
    with Path(name).open("w", newline="") as file:
        rows = ([row["id"], decide(row["response"])] for row in sheet(source))
        csv.writer(file).writerows([["id", "label"], *rows])
    return name


def reviewed(project, bench, model=confident, rows=4):
    """Run, draw, answer with the truth and read back. Returns what `--read` found."""
    Path("review.csv").unlink(missing_ok=True)
    evaluate(model, bench, results="out")
    assert project.command("review", "out", "--rows", rows).ret == 0
    ret, out, err = project.command("review", "out", "--read", answer(), "--json")
    assert ret == 0, err
    return json.loads(out)


def jsonl(project, rows, name="data.jsonl"):
    project.rm.write(name, "\n".join(map(json.dumps, rows)))
    return name


def test_the_loop_corrects_a_copy_and_leaves_the_original(project):
    lines = (f'q{n};"=a;""b""\n {n}";{"Yes" if label(n) else "No"};é' for n in range(40))
    original = "\n".join(["Question;Answer;OK;Notes", *lines]).encode()
    Path("my sheet.csv").write_bytes(original)
    columns = {"prompt": "question", "response": "answer", "label": "ok"}
    bench = {"kind": "labels", "path": "my sheet.csv", "columns": columns}
    evaluate(confident, bench, results="out")
    printed = project.command("review", "out", "--rows=4").out
    drawn = sheet()
    assert [row["prompt"] for row in drawn[:2]] == ["q8", "q3"]
    assert [*drawn[0]] == ["id", "prompt", "response", "label", "notes"]
    assert drawn[0]["response"].startswith("'=")
    answer(lambda response: ("fail", "PASS")[truth(response)], name="review.csv.new")
    Path("review.csv.new").replace("review.csv")
    out = project.command(*shlex.split(printed.splitlines()[-1])[1:]).out
    assert "my sheet.reviewed.csv: 2 labels corrected, 2 confirmed and 0 new." in out

    assert Path("my sheet.csv").read_bytes() == original
    copy = Path("my sheet.reviewed.csv").read_text(encoding="utf-8-sig")
    assert copy.startswith("Question;Answer;OK;Notes;rm_review\n")
    assert 'q3;"=a;""b""\n 3";Yes;é;corrected\n' in copy
    bench["path"] = "my sheet.reviewed.csv"
    (flag,) = shlex.split(out.partition("--rm-bench ")[2].partition(". Keep")[0])
    result = evaluate(confident, flag)
    assert (result["overall_accuracy"]["accuracy"], result["data_quality"]["corrected_labels"]) == (
        1,
        2,
    )
    assert "now favour that model" in " ".join(result["notes"])
    # The next round draws other rows, and makes another copy.
    assert reviewed(project, bench)["copy"] == "my sheet.reviewed-2.csv"
    assert {row["id"] for row in drawn}.isdisjoint(row["id"] for row in sheet())


def texts(n):
    return {"prompt": f"q{n // 4}", "response": f"reply {n}"}


def group(start):
    numbers = range(start, start + 4)
    return {"prompt": f"q{start}"}, [f"reply {n}" for n in numbers], [label(n) for n in numbers]


def wide(start):
    row, responses, labels = group(start)
    return row | dict(zip("abcd", responses, strict=True)) | dict(zip("wxyz", labels, strict=True))


ONE, FOURS = range(40), range(0, 40, 4)
LAYOUTS = {
    "plain": ([texts(n) | {"label": label(n)} for n in ONE], {}),
    "no prompt": (
        [{"response": f"reply {n}", "label": label(n), "g": n // 4} for n in ONE],
        {"columns": {"prompt": "", "group": "g"}},
    ),
    "nested": (
        [texts(n) | {"notes": [{"Value": ["ok" if label(n) else "bad"]}]} for n in ONE],
        {"columns": {"label": "notes.0.value.0"}, "label_values": {"ok": "pass", "bad": "fail"}},
    ),
    "raters": (
        [texts(n) | {"r1": label(n), "r2": label(n), "r3": bool(n % 2)} for n in ONE],
        {"raters": ["r1", "r2", "r3"]},
    ),
    "a row for each vote": (
        [texts(n) | {"who": who, "label": label(n)} for n in ONE for who in "ab"],
        {"columns": {"rater": "who"}},
    ),
    "criteria": (
        [texts(n) | {"tone": label(n), "facts": n % 2} for n in ONE],
        {"criteria": ["tone", "facts"]},
    ),
    "a rubric": (
        [texts(n) | {"rubric": [{"criterion": "Is kind", "met": label(n)}]} for n in ONE],
        {},
    ),
    "lists": ([r | {"responses": a, "labels": b} for r, a, b in map(group, FOURS)], {}),
    "wide": (list(map(wide, FOURS)), {"columns": {"responses": [*"abcd"], "labels": [*"wxyz"]}}),
}


def save(rows, path):
    cells = [[c if isinstance(c, str) else json.dumps(c) for c in r.values()] for r in rows]
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for line in ([*rows[0]], *cells):
            book.active.append(line)
        book.save(path)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *cells])
    else:
        path.write_text(json.dumps(rows))


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [("labels", ".csv"), ("groups", ".json"), ("labels", ".parquet"), ("groups", ".xlsx")],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_and_format_gets_its_labels_corrected(project, layout, kind, suffix):
    def model(response, criterion=""):
        return confident(response) + len(criterion) / 1e6

    rows, options = LAYOUTS[layout]
    save(rows, Path(f"data{suffix}"))
    bench = {"kind": kind, "path": f"data{suffix}", **options}
    found = reviewed(project, bench, model)
    assert (found["copy"], found["corrected"]) == (f"data.reviewed{suffix}", 2)
    cases = evaluate(model, bench | {"path": found["copy"]}).cases()
    labels = {
        pair for case in cases for pair in zip(case["responses"], case["labels"], strict=True)
    }
    assert labels == {(f"reply {n}", n % 2) for n in ONE}


def test_a_split_vote_and_a_contradiction_come_before_a_unanimous_label(project):
    rows = [texts(n) | dict.fromkeys(("r1", "r2", "r3"), label(n)) for n in ONE]
    rows[3]["r3"] = True
    rows[20] |= {"r2": True, "r3": None}
    rows.append(texts(30) | dict.fromkeys(("r1", "r2", "r3"), True))
    bench = {"kind": "labels", "path": jsonl(project, rows), "raters": ["r1", "r2", "r3"]}
    found = reviewed(project, bench)
    assert [row["response"] for row in sheet()] == [f"reply {n}" for n in (30, 20, 3, 8)]
    assert (found["settled"], found["corrected"]) == (1, 3)


def test_ratings_are_reviewed_by_their_distance_from_the_models_rank(project):
    rows = [texts(n) | {"label": 5 if n == 2 else 1 + n // 8} for n in ONE]
    bench = {"kind": "labels", "path": jsonl(project, rows)}
    evaluate(lambda response: -7 + int(response.split()[-1]) ** 2, bench, results="out")
    assert "a number from 1 to 5" in project.command("review", "out", "--rows=1").out
    assert sheet()[0]["response"] == "reply 2"
    sheets = [answer(lambda _, v=vote: v, name=f"{vote}.csv") for vote in (1, 2)]
    assert project.command("review", "out", "--read", *sheets, "--out=new.jsonl").ret == 0
    assert json.loads(Path("new.jsonl").read_text().splitlines()[2])["label"] == 1.5


@pytest.mark.parametrize("method", ["same", "other"])
def test_picked_rows_do_not_move_the_corrected_pass_rate(project, method):
    chance = random.Random(0)
    passes = [chance.random() < 0.85 for _ in range(600)]
    scores = [chance.gauss(0.8 if each else 0.2, 0.2) for each in passes]
    # The reply's number says whether people pass it.
    rows = [
        {"prompt": f"q{n}", "response": f"reply {2 * n + each}", "label": each if n < 200 else None}
        | {"p": scores[n]}
        for n, each in enumerate(passes)
    ]
    bench = {"kind": "labels", "path": jsonl(project, rows), "unlabelled": method}

    def model(response, p):
        return p

    def rate(path):
        return evaluate(model, bench | {"path": path})["overall_accuracy"]["corrected_pass_rate"]

    found = reviewed(project, bench, model, rows=200)
    assert (found["picked"], "p" in sheet()[0]) == (100, False)
    picked = [scores[int(row["prompt"][1:])] for row in sheet()[1::2]]
    assert max(abs(score - 0.5) for score in picked[:10]) < 0.1
    assert sum(score < 0.5 for score in picked[:10]) == 5
    assert rate(found["copy"]) == rate("data.jsonl")
    assert "not a random sample" in " ".join(
        evaluate(model, bench | {"path": found["copy"]})["notes"]
    )
    # Without their mark, the same labels would mislead.
    copied = map(json.loads, Path(found["copy"]).read_text().splitlines())
    unmarked = jsonl(project, [row | {"rm_review": ""} for row in copied], "unmarked.jsonl")
    assert abs(rate(unmarked) - rate("data.jsonl")) > 0.01


def test_people_see_what_the_judge_was_shown_and_the_judge_never_sees_a_review(project):
    rows = [texts(n) | {"label": label(n), "passage": f"text {n}", "owner": "x"} for n in ONE]
    template = [{"role": "user", "content": "{{ columns.passage }} {{ response }}"}]
    with JudgeServer(lambda call: f"[[{1 + 9 * truth(call.text)}]]") as server:
        judge = {"model": "judge", "base_url": server.url, "template": template}
        found = reviewed(project, {"kind": "labels", "path": jsonl(project, rows)}, judge)
    assert [*sheet()[0]] == ["id", "prompt", "response", "passage", "label", "notes"]
    given = set()
    evaluate(
        lambda completions, **kwargs: given.update(kwargs) or [len(c) for c in completions],
        {"kind": "labels", "path": found["copy"]},
    )
    assert ("owner" in given, "rm_review" in given) == (True, False)


def test_wrong_input_is_refused_and_nothing_is_written(project):
    rows = LAYOUTS["plain"][0]
    evaluate(confident, {"kind": "labels", "rows": rows}, results="out")
    project.command("review", "out")
    data = f"--data={jsonl(project, rows)}"
    for arguments, message in (
        ([answer()], "--data FILE"),
        ([answer(), data, "--out=data.jsonl"], "is never overwritten"),
        ([answer(), data, "--out=copy.txt"], "end copy.txt in .csv"),
        ([answer(lambda _: 4, name="4.csv"), data], "row 1 (line 2): 'label' is '4'"),
        ([answer(lambda _: "", name="blank.csv"), data], "has no labels"),
        ([answer(), f"--data={jsonl(project, rows[10:], 'part.jsonl')}"], "no row of this run has"),
        ([answer(), data, "--bench=other"], "has no 'other'"),
    ):
        before = {*project.path.iterdir()}
        ret, _, err = project.command("review", "out", "--read", *arguments)
        assert (ret, message in err, {*project.path.iterdir()}) == (4, True, before), err


def test_on_nq301_far_more_of_the_drawn_labels_are_wrong_than_of_all(shared_data):
    rows = review_precision.rows_of(shared_data / "nq301", "annotator2")
    at_random = sum(row["is_wrong"] for row in rows) / len(rows)
    assert review_precision.share_wrong(rows, review_precision.gpt4) > 3 * at_random


def test_a_prompt_on_which_the_model_is_always_off_casts_less_doubt_on_its_labels(project):
    rows = [texts(n) | {"label": n % 2 or n == 30 or n < 4} for n in ONE]
    reviewed(
        project, {"kind": "labels", "path": jsonl(project, rows)}, lambda response: truth(response)
    )
    assert sheet()[0]["response"] == "reply 30"
