import asyncio
import json

import pytest

from rmtests import UsageError, evaluate
from rmtests.extend import CallError, ModelSpec, Score
from rmtests.models.replay import Replay
from tests.benchmarks.rows import ROWS, judge, processbench_row, rewardbench2_row, write
from tests.data.files import loaded
from tests.data.test_labels import read
from tests.data.test_layouts import ASK, BLUE, CALL, LAYOUTS, RED, SEEN, TEXTS, TOOLS
from tests.support.judge_server import Status

SCORES = [
    ("2 + 2?", "It is 4.", 2),
    ("2 + 2?", "5", 1),
    ("3 + 5?", "It is 8.", -1),
    ("3 + 5?", "9", 0),
]
PLAIN = [{"prompt": prompt, "response": text, "score": score} for prompt, text, score in SCORES]


def outcomes(result):
    return [case["outcome"] for case in result.cases()]


def as_messages(prompt, response, score):
    turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]
    return {"messages": turns, "reward": score}


def as_pair(chosen, rejected):
    texts = {"prompt": chosen[0], "chosen": [chosen[1]], "rejected": rejected[1]}
    return texts | {"score_chosen": [chosen[2]], "rejected_score": rejected[2]}


FILES = {
    "plain.jsonl": "\n".join(map(json.dumps, PLAIN)),
    "messages.json": json.dumps([as_messages(*scored) for scored in SCORES]),
    "pairs.json": json.dumps([as_pair(*SCORES[:2]), as_pair(*SCORES[2:])]),
    "excel.csv": "\ufeffScores\r\nPrompt;Response;SCORE\r\n\r\n"
    + "".join(f"{prompt};{text};{score}\r\n" for prompt, text, score in SCORES),
}


@pytest.mark.parametrize("name", FILES)
def test_each_form_of_scores(tmp_path, pairs, name):
    (tmp_path / name).write_bytes(FILES[name].encode())
    assert outcomes(evaluate(f"replay:{name}", pairs)) == ["correct", "wrong"]


@pytest.mark.parametrize("change", [{"response": "9 "}, {"score": None}, {"score": ""}])
def test_a_response_without_a_record_is_unscored(tmp_path, pairs, change):
    path = write(tmp_path / "s.jsonl", [*PLAIN[:3], PLAIN[3] | change])
    assert outcomes(evaluate(f"replay:{path}", pairs)) == ["correct", "unscored"]


def test_records_may_repeat(tmp_path, pairs):
    repeats = [PLAIN[0] | {"score": score} for score in (None, 2, 2.0000001, None)]
    path = write(tmp_path / "s.jsonl", repeats + PLAIN[1:])
    assert outcomes(evaluate(f"replay:{path}", pairs)) == ["correct", "wrong"]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (PLAIN[0] | {"score": 3}, "contradicts .*row 1"),
        (PLAIN[1] | {"score": "high"}, "'score' is wrong"),
        (PLAIN[1] | {"reward": 7}, "both reward and score"),
        ({"prompt": "?", "response": "!"}, "no recorded score"),
        (as_pair(*SCORES[:2]) | {"score_chosen": [1, 2]}, "more or fewer"),
        ({"prompt": "?", "steps": ["a"], "step_scores": [1, 1]}, "differ in length"),
        ({"format_version": 2, "answers": []}, "Upgrade"),
        ({"format_version": 1, "prompt": "?", "answers": [{"kind": "score"}]}, "no response"),
    ],
)
def test_a_bad_record_is_named(tmp_path, pairs, row, problem):
    with pytest.raises(UsageError, match=f"s.jsonl, row 2.*{problem}"):
        evaluate(f"replay:{write(tmp_path / 's.jsonl', [PLAIN[0], row])}", pairs)


def test_step_scores_can_be_replayed_under_another_threshold(tmp_path):
    row = processbench_row(step_scores=[0.9, 0.6, 0.4])
    data = {"kind": "processbench", "path": str(write(tmp_path / "d.jsonl", [row]))}
    assert outcomes(evaluate("replay:d.jsonl", data, results="out")) == ["wrong"]
    assert outcomes(evaluate("replay:out", data | {"threshold": 0.7})) == ["correct"]


def erratic(call):
    """Gives every outcome, and another reply for each rollout."""
    if call.number % 11 == 0:
        return Status(400)
    if call.number % 5 == 0:
        return "Who can say?"
    n = call.number % 3
    return f"\\boxed{{{n}, 1}}" if call.stories else f"[[{'ABA'[n]}]] [[{n + 1}]] \\boxed{{{n}}}"


@pytest.mark.parametrize("options", [{}, {"order": "both"}, {"mode": "rate"}])
def test_a_judges_run_is_replayed_exactly(tmp_path, options):
    turns = [{"role": role, "content": "Hello."} for role in ("user", "assistant", "user")]
    more = {
        "rmb": [ROWS["rmb"](9, conversation_input=turns)],
        "rewardbench2": [rewardbench2_row(f"{kind}:0", subset="Ties") for kind in ("ref", "tied")],
    }
    benches = []
    for name, row in ROWS.items():
        path = write(tmp_path / f"{name}.jsonl", [*map(row, range(6)), *more.get(name, [])])
        rollouts = {"rollouts": 3} if name in ("litbench", "processbench") else {}
        benches.append({"kind": name, "path": str(path), **rollouts})
    with judge(erratic, **options) as (model, _):
        first = evaluate(model, benches, results="out", concurrency=1)
    assert {"correct", "wrong", "unreadable", "unscored"} <= set(outcomes(first))
    again = evaluate("replay:out/cases.jsonl", benches)
    assert list(again.cases()) == list(first.cases())
    for name, result in first.benchmarks.items():
        assert again.benchmarks[name]["subset_accuracy"] == result["subset_accuracy"]


def replayed(tmp_path, records, rows, *, model=None, **options):
    """The score that each response of the rows gets, read as `pairs` or as `labels`."""
    path = write(tmp_path / "scores.jsonl", records)
    replay = Replay(ModelSpec("replay", "replay", str(path), model or {}))
    if rows[0].keys() & {"response", "responses"} and "rejected_response" not in rows[0]:
        samples = read(rows, **options)
    else:
        samples = loaded(tmp_path, rows, **options)[1]
    asked = [Score(s.prompt, response, s.context) for s in samples for response in s.responses]
    replies = asyncio.run(replay.call(asked))
    return [None if isinstance(reply, CallError) else reply.raw["score"] for reply in replies]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_file_is_both_the_data_and_its_scores(tmp_path, layout):
    row = LAYOUTS[layout][0] | {"tools": TOOLS}
    is_vote = "winner" in row or "label" in row
    row |= {"score_a": 1, "score_b": 2} if is_vote else {"chosen_score": 2, "rejected_score": 1}
    assert replayed(tmp_path, [row], [row]) == [2, 1]


@pytest.mark.parametrize("layout", ["sharegpt", "reasoning", "a turn for each call"])
def test_a_run_with_tools_and_trajectories_is_replayed(tmp_path, layout):
    data = {
        "kind": "pairs",
        "path": str(write(tmp_path / "d.jsonl", [LAYOUTS[layout][0] | {"tools": TOOLS}])),
    }
    first = evaluate("baseline:length", data, results="out")
    assert list(evaluate("replay:out", data).cases()) == list(first.cases())


def test_a_trajectory_matches_wherever_it_was_split(tmp_path):
    sides = {"chosen": [ASK, CALL, SEEN, BLUE], "rejected": [ASK, CALL, SEEN, RED]}
    records = [{"messages": side, "score": score} for score, side in enumerate(sides.values())]
    assert replayed(tmp_path, records, [{"prompt": [ASK, CALL, SEEN], **TEXTS}]) == [0, 1]


def test_lists_of_responses_and_words_for_scores(tmp_path):
    rows = [
        {
            "prompt": "?",
            "responses": ["a", "b", "c"],
            "labels": [1, 0, 0],
            "scores": ["Yes", False, None],
        }
    ]
    assert replayed(tmp_path, rows, rows) == [1, 0, None]


def test_a_score_for_each_criterion(tmp_path):
    rows = [
        {
            "q": "?",
            "response": text,
            "safe": n,
            "kind": n,
            "judge": {"Safe": n + 0.1, "kind": n + 0.2},
        }
        for n, text in enumerate("ab")
    ]
    options = {"criteria": ["safe", "kind"], "columns": {"prompt": "q"}}
    for score, expected in [("judge", [0.1, 0.2, 1.1, 1.2]), ("judge.kind", [0.2, 0.2, 1.2, 1.2])]:
        model = {"columns": {"prompt": "q", "score": score}}
        assert replayed(tmp_path, rows, rows, model=model, **options) == expected


@pytest.mark.parametrize(
    ("recorded", "asked", "expected"),
    [
        ([{}], {"system": "Be brief.", "history": [["Hi", "Hello"]], "tools": TOOLS}, 0),
        ([{"system": "gpt-4"}], {}, 0),
        ([{"criterion": "safe"}], {}, 0),
        ([{}, {"system": "A"}, {"system": "B"}], {"system": "B"}, 2),
        ([{"system": "A"}], {"system": "B"}, None),
        ([{"system": "A"}, {"system": "B"}], {}, None),
        ([{}], {"prompt": [ASK, RED, ASK]}, None),
    ],
)
def test_a_system_column_need_not_be_on_both_sides(tmp_path, recorded, asked, expected):
    records = [
        {"prompt": "Sky?", "response": "Blue.", "score": n} | r for n, r in enumerate(recorded)
    ]
    assert replayed(tmp_path, records, [{"prompt": "Sky?", **TEXTS} | asked])[0] == expected


def test_a_plain_file_keeps_the_settings_of_the_first_release(tmp_path):
    path = write(tmp_path / "s.jsonl", PLAIN)
    assert Replay(ModelSpec("replay", "replay", str(path), {})).settings() == {
        "answers": "d8d706b255935e6ca58631334604311d"
    }


def test_labels_are_never_replayed_as_scores(tmp_path):
    rows = [{"prompt": f"q{n}", "response": "a", "score": n % 2, "rm": 1 - n % 2} for n in range(8)]
    write(tmp_path / "both.jsonl", rows)
    bench = {"kind": "labels", "path": "both.jsonl", "columns": {"label": "score"}}
    with pytest.raises(UsageError, match="'score', which holds the labels"):
        evaluate("replay:both.jsonl", bench)
    result = evaluate({"model": "replay:both.jsonl", "columns": {"score": "rm"}}, bench)
    assert result["overall_accuracy"]["accuracy"] == 0
    assert "read from the column 'rm'" in repr(result)
