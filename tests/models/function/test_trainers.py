"""A function gets the arguments that its trainer gives it, or is refused."""

import json
import re
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from rmtests import UsageError, evaluate

ROWS = [
    {
        "prompt": f"Twice {n}?",
        "chosen": f"{2 * n}",
        "rejected": f"{2 * n + 1}",
        "answer": f"{2 * n}",
    }
    for n in range(10, 22)
]
VERL_ROWS = [
    {key: row[key] for key in ("prompt", "chosen", "rejected")}
    | {"data_source": "sums", "reward_model": {"ground_truth": row["answer"]}}
    for row in ROWS
]


def accuracy(model, rows=ROWS, **options):
    result = evaluate(model, rows, **options)
    assert result["coverage"] == 1, result.reason
    return result["overall_accuracy"]["accuracy"]


def equal(texts, golds):
    return [float(text == gold) for text, gold in zip(texts, golds, strict=True)]


def hides_its_errors(completions, answer, **kwargs):
    try:
        return equal([turns[0]["content"] for turns in completions], answer)
    except Exception:
        return [0.0] * len(completions)


def scheduled(completions, answer, trainer_state, **kwargs):
    assert 0 < trainer_state.global_step < trainer_state.max_steps
    return equal(completions, answer)


def grade(sample, item):
    try:
        return float(sample["output_text"] == item["answer"])
    except Exception:
        return 0.0


async def from_trace(task, trace):
    return {"right": trace.last_reply == task.answer, "polite": 0.5}


class Swift:
    def __init__(self, args=None):
        self.args = args

    def __call__(self, completions, answer, **kwargs):
        assert [turns[-1]["content"] for turns in kwargs["messages"]] == completions
        return equal(completions, answer)


UNCHANGED = {
    "TRL, with its own try": hides_its_errors,
    "TRL, with the step": scheduled,
    "verifiers": lambda completion, answer, **kwargs: completion[-1]["content"] == answer,
    "verifiers, by attribute": lambda completion, answer: completion[-1].content == answer,
    "verifiers, by loop": lambda completion, answer: (
        answer in [m.get("content") for m in completion]
    ),
    "verifiers, in kwargs": lambda completion, **kwargs: completion == kwargs.get("answer"),
    "verifiers, in the state": lambda completion, state, info: completion == state["answer"],
    "verifiers, a group": lambda completions, answers, infos: equal(completions, answers),
    "verifiers, a trace": from_trace,
    "ms-swift": Swift,
    "OpenAI": grade,
    "lists": lambda prompts, responses, answers: equal(responses, answers),
}


@pytest.mark.parametrize("function", UNCHANGED.values(), ids=UNCHANGED)
def test_it_runs_unchanged(function):
    assert accuracy(function) == 1


def verl_batch(data_sources, solution_strs, ground_truths, extra_infos, **kwargs):
    assert (data_sources, len(extra_infos)) == (["sums"] * 2, 2)
    return [{"score": score} for score in equal(solution_strs, ground_truths)]


def verl_turns(data_source, solution_str, ground_truth, extra_info):
    return (solution_str == ground_truth) / extra_info["num_turns"]


def verl_option(solution_str, ground_truth, score=1.0):
    return score * (solution_str == ground_truth)


@pytest.mark.parametrize("function", [verl_batch, verl_turns, verl_option])
def test_verl(function):
    assert accuracy(function, [row | {"score": -5} for row in VERL_ROWS]) == 1


def openrlhf(queries, prompts, labels, **kwargs):
    responses = [query.removeprefix(prompt) for query, prompt in zip(queries, prompts, strict=True)]
    assert responses != queries
    return {"rewards": np.array(equal(responses, labels)), "extra_logs": {}}


def openrlhf_one(queries, prompts, labels):
    return {"rewards": float(queries[0] == prompts[0] + labels[0])}


@pytest.mark.parametrize("function", [openrlhf, openrlhf_one])
def test_openrlhf(function):
    assert accuracy({"model": function, "columns": {"labels": "answer"}}) == 1
    tasks = [{"input": row["prompt"], "answer": row["answer"], "label": "easy"} for row in ROWS]
    assert accuracy(function, {"kind": "tasks", "rows": tasks}) == 1


def suggested_options(text):
    return json.loads(re.search(r'\{"columns": \{.*?\}\}', text)[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda answer, entry: answer == entry["answer"],
        lambda output, example: output == example["answer"],
        lambda completion, **kwargs: completion == kwargs.get("solution"),
        openrlhf,
    ],
)
def test_what_is_not_recognised_is_refused_with_a_mapping_that_works(function):
    with pytest.raises(UsageError) as refusal:
        evaluate(function, ROWS)
    assert accuracy({"model": function, **suggested_options(str(refusal.value))}) == 1


def test_every_role_can_be_mapped():
    def reward(a, b, c, d, e):
        assert (c[-1]["content"], c[0]["content"], d) == (b, a, a + b)
        return b == e["answer"]

    roles = dict(zip("abcde", ["prompt", "response", "messages", "text", "row"], strict=True))
    assert accuracy({"model": reward, "columns": roles}) == 1
    plural = {
        "model": lambda texts, answers: equal(texts, answers),
        "columns": {"texts": "response"},
    }
    assert accuracy(plural) == 1
    after_prompts = lambda prompts, texts: [int(text) % 2 == 0 for text in texts]  # noqa: E731
    assert accuracy(plural | {"model": after_prompts}) == 1


def test_a_column_with_the_name_of_a_role_is_still_a_column():
    rows = [row | {"text": row["answer"]} for row in ROWS]
    model = {"model": lambda response, gold: response == gold, "columns": {"gold": "text"}}
    assert accuracy(model, rows) == 1


def test_a_rubrics_parser_is_not_made_up():
    def reward(parser, completion, answer, **kwargs):
        return parser(completion) == answer

    with pytest.raises(UsageError, match=r"functools\.partial\(function, parser="):
        evaluate(reward, ROWS)
    assert accuracy(partial(reward, parser=str.strip)) == 1


def test_the_advice_works_for_a_function_that_expects_the_prompt_before_the_response():
    def reward(solution_str, ground_truth):
        return solution_str.endswith(f"?{ground_truth}")

    result = evaluate(reward, VERL_ROWS)
    assert (result.verdict, "raw scores" in result.reason) == ("invalid", False)
    assert accuracy({"model": reward, **suggested_options(result.reason)}, VERL_ROWS) == 1


def test_the_advice_names_the_response_template_only_for_tasks():
    tasks = {
        "kind": "tasks",
        "rows": [{"prompt": r["prompt"], "answer": r["answer"]} for r in ROWS],
    }
    reasons = [evaluate(lambda response: 0, bench).reason for bench in (ROWS, tasks)]
    assert all("have the format that the function expects" in reason for reason in reasons)
    assert ["response_template" in reason for reason in reasons] == [False, True]


def test_a_function_that_reads_only_its_first_completion_still_runs_and_is_told():
    result = evaluate(lambda completions, answer: [completions[0] == answer[0]], ROWS)
    assert result["outcomes"]["correct"] == len(ROWS)
    assert "return a number for each" in result.notices[0]


def groups(count=30):
    """In every other group, the right response is by far the longest."""
    rows = []
    for n in range(count):
        texts = [f"right {'.' * (40 * (n % 2))}", "wrong ..", "wrong ..", "wrong ....."]
        rows.append({"prompt": f"Task {n}", "responses": texts, "labels": [1, 0, 0, 0]})
    return {"kind": "groups", "rows": rows}


def relative(completions, **kwargs):
    mean = fmean(map(len, completions))
    return [("right" in text) - (len(text) - mean) / mean for text in completions]


def test_a_reward_that_is_relative_to_its_group_gets_the_whole_group():
    result = evaluate(relative, groups(), gates="groups.within_prompt_auc>=0.9")
    assert (result.verdict, result["calls"]) == ("fail", 30)
    assert result["overall_accuracy"]["within_prompt_auc"] == 0.5
    for case in result.cases():
        assert [answer["score"] for answer in case["answers"]] == relative(case["responses"])


def test_all_rows_of_a_prompt_are_one_group_and_so_are_a_probes_responses():
    calls = []

    def reward(prompts, completions, **kwargs):
        calls.append((*{*prompts}, completions))
        return list(map(len, completions))

    rows = [
        {"prompt": f"P{n % 10}", "response": f"It is {n}.", "label": n % 3 == 0} for n in range(30)
    ]
    evaluate(reward, {"kind": "labels", "rows": rows})
    assert calls[0] == ("P0", ["It is 0.", "It is 10.", "It is 20."])
    calls.clear()
    evaluate(reward, ROWS, probes="length,degenerate,exploit")
    assert min(len(completions) for _, completions in calls) == 2


def test_a_stored_answer_is_reused_only_in_the_same_group():
    data = groups(4)
    assert evaluate(relative, data, version="1")["calls"] == 4
    data["rows"][0]["responses"][3] = "wrong"
    result = evaluate(relative, data, version="1")
    assert (result["calls"], result["cached"]) == (1, 12)


@pytest.mark.parametrize("more", [(), ("-n", 2, "--rm-replicas")])
def test_a_selected_cell_is_scored_in_its_whole_group(rm, more):
    rm.write("r.py", "def f(completions, **kwargs): return [len(completions)] * len(completions)")
    run = rm("--rm-model", "py:r.py:f", "--rm-bench", "starter", "--rm-max-samples", 2, *more)
    one = rm(
        "--rm-model", "py:r.py:f", "--rm-bench", "starter", "--rm-cell", run.cases[0]["id"], *more
    )
    assert {answer["score"] for case in one.cases for answer in case["answers"]} == {6}


MIXED = [row | {"task": "code" if n % 3 == 0 else "math"} for n, row in enumerate(ROWS)]


def only(wanted):
    def reward(completions, answer, task, **kwargs):
        return [s if t in wanted else None for s, t in zip(equal(completions, answer), task)]  # noqa: B905

    return reward


def test_none_leaves_a_row_out_of_the_metrics_and_the_probes():
    result = evaluate(only("math"), MIXED, gates="pairs.accuracy>=1", probes="degenerate")
    assert (result.verdict, result["overall_accuracy"]["total_samples"]) == ("pass", 8)
    assert "leave out 4 cells for which the function returned None" in result.reason
    probe = result.bias["probes"]["degenerate"]
    assert (probe["verdict"], probe["total_samples"]) == ("not_detected", 8)
    assert evaluate(only(()), MIXED).verdict == "invalid"
    assert accuracy([only("math"), only("code")], MIXED) == 1


def test_returning_none_for_rows_that_the_baseline_scored_is_no_pass():
    evaluate(only("math"), MIXED, name="math", snapshot_update=True)
    assert evaluate(only("math"), MIXED, baseline="math").regression["notes"] == []
    evaluate(only("math code"), MIXED, name="both", snapshot_update=True)
    result = evaluate(only("math"), MIXED, baseline="both")
    assert (result.passed, "now returns None for 4 samples" in result.reason) == (False, True)


def test_the_fixture_passes_columns(rm):
    rm.write("r.py", "def f(solution_str, ground_truth): return solution_str == ground_truth")
    rm.write(
        "test_hack.py",
        "def test_with(reward_model):\n"
        "    columns = {'ground_truth': '4'}\n"
        "    assert reward_model.score('2 + 2?', '4', columns=columns) == 1\n"
        "    assert reward_model.prefers('2 + 2?', '4', over='3 or 4', columns=columns)\n"
        "def test_without(reward_model):\n"
        "    reward_model.score('2 + 2?', '4')\n",
    )
    run = rm("--rm-model", "py:r.py:f", "test_hack.py::test_with", "test_hack.py::test_without")
    assert (run.counts["passed"], run.counts["failed"]) == (1, 1)
    assert "Pass it to reward_model, as columns={'ground_truth'" in run.output


@pytest.mark.slow
def test_a_weighted_sum_gives_the_totals_that_grpo_trainer_logs(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    from tests.models.local import tiny

    logged = []

    def vowels(prompts, completions, task, **kwargs):
        logged.append({"prompt": prompts[0], "responses": completions, "task": task[0]})
        return [float(sum(map(text.count, "aeiou"))) for text in completions]

    def odd_tasks(completions, task, **kwargs):
        return [len(text) / 7 if n % 2 else None for text, n in zip(completions, task, strict=True)]

    def squared_from_mean(completions, **kwargs):
        return [(len(text) - fmean(map(len, completions))) ** 2 for text in completions]

    functions, weights = [vowels, odd_tasks, squared_from_mean], [1.0, 0.3, -0.05]
    options = {"reward_weights": weights, "per_device_train_batch_size": 4, "scale_rewards": "none"}
    steps = tiny.trained_with_grpo(
        tmp_path, monkeypatch, functions, {"task": [0, 1, 2, 3]}, **options
    )
    means = [step["reward"] for step in steps]
    files = sorted(Path("run/completions").glob("*.parquet"))
    advantages = [datasets.Dataset.from_parquet(str(file))["advantage"] for file in files]

    rows = [row | {"labels": [1, 0, 0, 0]} for row in logged]
    bench = {"kind": "groups", "rows": rows, "allow_empty": True}
    cases = list(evaluate({"model": functions, "weights": weights}, bench).cases())
    assert len(cases) == len(means) == 4
    for case, mean, own in zip(cases, means, advantages, strict=True):
        totals = [answer["score"] for answer in case["answers"]]
        assert len({*totals}) > 1
        assert totals == pytest.approx([mean + advantage for advantage in own], abs=1e-4)
