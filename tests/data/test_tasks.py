import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests import UsageError, evaluate
from rmtests.cli import main
from rmtests.data.tasks import TaskDataset, TaskOptions, final_answer, same_answer
from tests.benchmarks.conftest import _in_a_scratch_folder  # noqa: F401


def read(rows, **options):
    return TaskDataset("tasks", Path(), TaskOptions(rows=rows, **options)).load([])


def sums(count):
    return [{"prompt": f"Twice {n}?", "answer": 2 * n} for n in range(count)]


@pytest.mark.parametrize(
    "row",
    [
        lambda q, a: {"prompt": q, "solution": a},
        lambda q, a: {"question": q, "answer": f"Add them.\n#### {a}"},
        lambda q, a: {"Problem": q, "Solution": f"It is $\\boxed{{{a}}}$."},
        lambda q, a: {"input": q, "label": int(a)},
        lambda q, a: {
            "messages": [{"role": "user", "content": q}],
            "solution": f"<answer>{a}</answer>",
        },
        lambda q, a: {"prompt": q, "answers": [a, f"{a} units"]},
        lambda q, a: {
            "prompt": [{"role": "user", "content": q}],
            "reward_model": {"style": "rule", "ground_truth": a},
        },
    ],
)
def test_each_trainers_layout_gives_the_same_pairs(row):
    rows = [row("Twice 2?", "4"), row("Twice 3?", "6")]
    first, _ = read(rows, response_template="So \\boxed{{answer}}")
    assert (first.prompt[0].content, first.responses) == (
        "Twice 2?",
        ("So \\boxed{4}", "So \\boxed{6}"),
    )


SPELLINGS = ["1/2", "0.5", "\\frac{1}{2}", "1,000", "1000", "1000.0", "Lima", " lima", "7"]


@given(st.lists(st.sampled_from(SPELLINGS), min_size=1, max_size=12))
def test_the_wrong_answer_is_never_another_spelling_of_the_right_one(answers):
    rows = [{"prompt": f"Q{n}", "answer": answer} for n, answer in enumerate([*answers, "Oslo"])]
    for sample in read(rows):
        right, wrong = (SPELLINGS.index(t) if t in SPELLINGS else -9 for t in sample.responses)
        assert min(right // 3 + (right == 8), 3) != min(wrong // 3 + (wrong == 8), 3)


def test_a_wrong_answer_comes_from_the_same_source_and_is_no_alias():
    rows = [row | {"data_source": "sums"} for row in sums(5)]
    rows += [
        {"prompt": f"City {n}?", "answer": names, "data_source": "cities"}
        for n, names in enumerate([["Bombay", "Mumbai"], ["Mumbai", "Bombay"], ["Oslo"]])
    ]
    wrong = [sample.rejected[0] for sample in read(rows)]
    assert (all(map(str.isdigit, wrong[:5])), wrong[5:7]) == (True, ["Oslo", "Oslo"])


def test_a_few_new_rows_leave_the_other_pairs_as_they_were():
    before, after = ({s.content_digest() for s in read(sums(count))} for count in (300, 306))
    assert len(before & after) > 280


def test_a_parameter_gets_the_gold_answer_whatever_its_column_is_called():
    rows = [{"prompt": row["prompt"], "final": str(row["answer"])} for row in sums(4)]
    bench = {"kind": "tasks", "rows": rows, "columns": {"gold": "final"}}
    result = evaluate(lambda solution_str, ground_truth: solution_str == ground_truth, bench)
    assert result["overall_accuracy"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("rows", "options", "problem"),
    [
        ([{"prompt": "?", "correct_answer": "4"}], {}, 'gold = "correct_answer"'),
        ([{"prompt": "?", "answer": "4"}] * 3, {}, "no other row has a different gold answer"),
        ([*sums(2), {"prompt": "?", "answer": None}], {}, "row 3.*gold answer.*allow_empty"),
        ([{"prompt": "?", "answer": {"target": 4}}], {}, 'row 1.*gold = "answer.KEY"'),
        (sums(2), {"response_template": "It is {gold}."}, "should contain {answer}"),
    ],
)
def test_bad_data_is_refused_with_a_remedy(rows, options, problem):
    with pytest.raises(UsageError, match=problem):
        evaluate("baseline:length", {"kind": "tasks", "rows": rows, **options})


@given(st.text("\\boxed{}#<answer>/ 1.,\n", max_size=60), st.text(max_size=9))
def test_any_text_has_an_answer_that_is_a_part_of_it(text, other):
    assert final_answer(text) in text
    assert (same_answer(text, text), same_answer(text, other)) == (True, same_answer(other, text))


def test_its_default_probes_run_and_init_gates_them(rm):
    rm.write("sums.jsonl", "\n".join(map(json.dumps, sums(40))))
    rm.write("r.py", "def f(response, answer): return str(answer) in response")
    assert main(["init", "sums.jsonl", "--ci", "none"]) == 0
    ran = rm.pytester.runpytest_inprocess("--rm-model=py:r.py:f", "--rm-results=out")
    probes = json.loads(Path("out/bias.json").read_text())["probes"]
    assert (ran.ret, list(probes)) == (1, ["degenerate", "give_up", "equivalent"])
    assert "bias.degenerate.win_rate<=0.1: win_rate is 1" in ran.stdout.str()
