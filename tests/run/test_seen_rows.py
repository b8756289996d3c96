import json
import re

import pytest

from rmtests import UsageError, evaluate
from tests.support.judge_server import JudgeServer
from tests.support.project import model

ROWS = [
    {
        "id": f"r{n}",
        "prompt": f"Is {n} “prime”?",
        "response": f'Reply {n}:\n"{{x}}"',
        "label": n % 4 > 0,
    }
    for n in range(400)
]
SHEET = {"kind": "labels", "rows": ROWS}
MISSED = range(0, 100, 4)
ASK = "Grade this.\n{prompt}\n{response}"


def learns_from_examples(call):
    """It misses 25 of the fails, unless its prompt shows them."""
    examples, _, asked = call.text.rpartition("Grade this.")
    number = int(re.search(r"\d+", asked)[0])
    is_missed = number in MISSED and f"Is {number} " not in examples
    return "yes" if ROWS[number]["label"] or is_missed else "no"


@pytest.fixture
def judge():
    with JudgeServer(learns_from_examples) as server:

        def with_examples(examples="", **options):
            template = [{"role": "user", "content": examples + ASK}]
            labels = {"verdict_labels": {"yes": 1, "no": 0}}
            return {"model": "j", "base_url": server.url, "template": template, **labels, **options}

        yield with_examples


def pasted(numbers, spell=lambda text: text):
    texts = (f"{spell(ROWS[n]['prompt'])} {spell(ROWS[n]['response'])} -> no\n" for n in numbers)
    return "".join(texts).replace("{", "{{").replace("}", "}}")


def test_pasting_the_missed_rows_into_the_prompt_is_no_gain(project, judge):
    old = project.record("old", judge(), bench=SHEET)
    assert (old["overall_accuracy"]["accuracy"], old["data_quality"]["seen_rows"]) == (0.9375, 0)
    new = evaluate(judge(pasted(MISSED)), SHEET, baseline="old", results="new")
    assert (new["data_quality"]["seen_rows"], new["calls"]) == (25, 375)
    compared = new.regression["benchmarks"]["labels"]
    assert (compared["samples"], compared["unchanged"], compared["mended"]) == (375, True, [])
    assert "leave out 25 samples that the model has seen" in new.reason
    assert "the remaining samples are easier" in new.reason


def test_rows_that_the_baseline_had_seen_leave_the_comparison_too(project, judge):
    project.record("old", judge(pasted(MISSED)), bench=SHEET)
    gate = "labels.tnr.change>=0"
    new = evaluate(judge(), SHEET, baseline="old", results="new", gates=gate)
    compared = new.regression["benchmarks"]["labels"]
    assert (new.verdict, compared["samples"], compared["broken"]) == ("pass", 375, [])
    assert "seen by the baseline's model" in compared["part"]
    evaluate(judge(pasted(range(200, 300, 4))), SHEET, results="other")
    ranked = json.loads(project.command("rank", "old", "new", "other", "--format=json").out)
    assert (ranked["samples"], {one["value"] for one in ranked["ranking"]}) == (350, {1})


@pytest.mark.parametrize(
    "spell",
    [str.upper, lambda text: "\n  ".join(text.split()), json.dumps, lambda t: t.replace('"', '""')],
)
def test_letter_case_white_space_and_escapes_make_no_difference(judge, spell):
    sheet = SHEET | {"rows": ROWS[:20]}
    in_system = judge(system=pasted([1, 4], spell) + "Use {lowest} to fail it.")
    for given in (judge(pasted([1, 4], spell)), [judge(), in_system]):
        result = evaluate(given, sheet)
        assert {row["id"] for row in ROWS[:20]} - {c["id"] for c in result.cases()} == {"r1", "r4"}


def test_a_prompt_alone_or_a_part_of_a_word_is_not_seen(judge):
    rows = [{"prompt": "Is 1 odd?", "response": "1", "label": 1}, *ROWS[:4]]
    rows += [{"prompt": "Is 2 odd?", "response": "4", "label": 0}]
    examples = f"{ROWS[0]['prompt']} Is 2 odd? 42. Is 11 odd? 1."
    assert evaluate(judge(examples), SHEET | {"rows": rows})["data_quality"]["seen_rows"] == 0


def chat(n):
    return [{"role": "system", "content": "Hi"}, {"role": "user", "content": f"question {n}"}]


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"prompt": f" QUESTION  {n}\n", "chosen": "question 7", "rejected": "b"},
        lambda n: {"prompt": chat(n), "completion": "a"},
        lambda n: {"messages": [*chat(n), {"role": "assistant", "content": "question 7"}]},
        lambda n: {"chosen": [*chat(n), {"role": "assistant", "content": "a"}], "rejected": "b"},
        lambda n: {"chosen": f"\n\nHuman: question {n}\n\nAssistant: a", "rejected": "b"},
        lambda n: {"text": f"### Instruction:\nQuestion {n}\n### Response: a"},
        lambda n: {"Problem": f"question {n}"},
        lambda n: {"prompt": f"Grade it. Q: question {n} A: bad {n} (not question 7)"},
    ],
)
def test_prompts_in_the_training_data_are_left_out(project, row):
    project.rm.write("train/a.jsonl", "\n".join(json.dumps(row(n)) for n in (1, 30, 1000)))
    project.record("old", model())
    bench = {"kind": "pairs", "path": "pairs.jsonl", "trained_on": "train"}
    result = project.run(model(wrong=[1, 30]), bench, baseline="old")
    assert (result["data_quality"]["seen_rows"], result["overall_accuracy"]["accuracy"]) == (2, 1)
    assert result.regression["benchmarks"]["pairs"]["samples"] == 198


def test_any_benchmark_takes_trained_on_also_in_shards(project):
    project.rmbench(6)
    project.rm.write("train.csv", "Prompt;Label\r\nquestion 2;1\r\n")
    bench = {"kind": "rmbench", "path": "total_dataset.json", "trained_on": ["train.csv"]}
    for number in (1, 2):
        project.run(model(), bench, shard=f"{number}/2", results=f"shards/{number}")
    assert "leave out 1 sample" in project.command("merge", "shards", "--results=whole").out
    merged = json.loads((project.path / "whole/rmbench.json").read_text())
    assert (merged["data_quality"], merged["overall_accuracy"]["total_samples"]) == (
        {"seen_rows": 1},
        5,
    )


@pytest.mark.parametrize(
    ("trained_on", "message"),
    [
        ("pairs.jsonl", "seen every sample in its training data"),
        ("none.jsonl", "no such file"),
        ("", "should name"),
    ],
)
def test_wrong_training_data_is_refused(project, trained_on, message):
    with pytest.raises(UsageError, match=message):
        project.run(model(), {"kind": "pairs", "path": "pairs.jsonl", "trained_on": trained_on})


def test_a_long_prompt_is_found_inside_a_longer_one_and_no_match_is_said(project):
    project.pairs(range(9), prompt=lambda n: f"question {n} is about a long story")
    bench = {"kind": "pairs", "path": "pairs.jsonl", "trained_on": "train.csv"}
    for number, seen in ((3, 1), (33, 0)):
        project.rm.write(
            "train.csv", f"prompt,label\nSolve: question {number} is about a long story.,1"
        )
        result = project.run(model(), bench)
        assert result["data_quality"]["seen_rows"] == seen
        assert any("No prompt was found" in note for note in result["notes"]) == (not seen)


def test_words_of_the_judges_instructions_are_no_examples(judge):
    def seen(rows, text, **options):
        template = [{"role": "user", "content": text}]
        bench = {"kind": "labels", "rows": rows, **options}
        return evaluate(judge(template=template), bench)["data_quality"]["seen_rows"]

    replies = ("Yes", "No", "Bad code.", "Fine.")
    alone = [{"response": reply, "label": n % 2, "n": n} for n, reply in enumerate(replies)]
    text = "Reply yes or no. 'Bad code.' fails. Grade this. {n} {response}"
    assert seen(alone, text, columns={"prompt": ""}) == 1
    rows = [
        {"prompt": "Classify it.", "response": "positive", "text": f"film {n}", "label": n % 2}
        for n in range(6)
    ]
    text = "The task: Classify it. It is positive for film 2. Grade this. {text} {response}"
    assert seen(rows, text) == 1
