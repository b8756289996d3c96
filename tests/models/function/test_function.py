import asyncio
import functools
import inspect
import signal
import sys
import time
from fractions import Fraction

import numpy as np
import pytest

from rmtests import UsageError, evaluate
from tests.benchmarks.rows import processbench_row, write


def outcomes(result):
    return {name: count for name, count in result["outcomes"].items() if count}


def decorated(function):
    return functools.wraps(function)(lambda *args, **keywords: function(*args, **keywords))


async def waits(prompt, response):
    await asyncio.sleep(0)
    return len(response)


def scaled(scale, prompt, response, answer=""):
    return scale * len(response) * (answer == "fixed")


class Scorer:
    def __call__(self, prompt, response):
        return len(response)

    async def later(self, messages):
        return len(messages[-1]["content"])


class Module:
    def __call__(self, *args, **keywords):
        return self.forward(*args, **keywords)

    def forward(self, prompt, response):
        return np.array([[len(response)]])


async def trl_async(prompts, completions, completion_ids, answer, log_metric, **kwargs):
    log_metric("seen", len(prompts))
    return [float(right in text) for text, right in zip(completions, answer, strict=True)]


def needs_an_answer(function):
    @functools.wraps(function)
    def checked(*args, **keywords):
        return function(*args, **keywords) if keywords["answer"] else 0

    return checked


def declared(*args, **keywords):
    return keywords["answer"] in keywords["response"]


declared.__signature__ = inspect.signature(lambda response, answer: 0)

RIGHT = {
    "plain": lambda prompt, response: len(response),
    "swapped": lambda response, prompt: len(response),
    "other names": lambda p, r: len(r),
    "other names for a prompt": lambda generation_prompt, target: len(target),
    "response alone": lambda response: len(response),
    "positional only": lambda prompt, response, /: len(response),
    "keyword only": lambda *, question, completion: len(completion),
    "messages": lambda messages: len(messages[1]["content"]) * (messages[1]["role"] == "assistant"),
    "history": lambda messages, response: len(response) * (len(messages) == 1),
    "column": lambda completion, answer: answer in completion,
    "async": waits,
    "decorated async": decorated(waits),
    "partial": functools.partial(scaled, 2, answer="fixed"),
    "column read by a decorator": functools.partial(
        needs_an_answer(lambda scale, response, answer: scale * len(response)), 2
    ),
    "declared signature": declared,
    "object": Scorer(),
    "method": Scorer().later,
    "module": Module(),
    "numpy": lambda prompt, response: np.float32(len(response)),
    "fraction": lambda prompt, response: Fraction(len(response), 3),
    "trl strings": lambda completions, **kwargs: [text.count("It") for text in completions],
    "trl messages": lambda completions, **_: [len(turns[0]["content"]) for turns in completions],
    "trl kwargs": lambda completions, **kw: np.array([kw["answer"][0] in c for c in completions]),
    "trl async": trl_async,
    "verl": lambda data_source, solution_str, ground_truth, extra_info=None: {
        "score": float(extra_info["answer"] in solution_str)
    },
    "verl kwargs": lambda solution_str, **kwargs: (
        kwargs.get("extra_info", {}).get("answer", "") in solution_str
    ),
}


@pytest.mark.parametrize("function", RIGHT.values(), ids=RIGHT)
def test_each_kind_of_function_runs_unchanged(function, pairs):
    assert outcomes(evaluate(function, pairs)) == {"correct": 2}


def raising(error):
    def reward(prompt, response):
        raise error

    return reward


def raising_later(error):
    async def reward(prompt, response):
        raise error

    return reward


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (raising(ValueError("no\x1b[2J")), "ValueError: no\\x1b[2J (test_function.py, line"),
        (raising(SystemExit(0)), "SystemExit"),
        (raising(StopIteration()), "StopIteration"),
        (raising(pytest.skip.Exception("later")), "later"),
        (raising_later(SystemExit(0)), "SystemExit"),
        (raising_later(asyncio.CancelledError()), "CancelledError"),
        (lambda prompt, response: None, "None"),
        (lambda prompt, response: "0.5", "str"),
        (lambda prompt, response: np.zeros(2), "a list of 2"),
        (lambda prompt, response: float("nan"), "not a finite number"),
        (lambda prompt, response: 10**400, "cannot be converted to a float"),
        (lambda completions: [None, 1], "None for some responses"),
        (lambda completions: [1], "a list of 1. It must return a list with one number for each"),
        (lambda completions: [1, 2, 3], "one number for each"),
        (lambda solution_str: {"reward": 1}, "dict"),
    ],
)
def test_a_failure_is_never_a_score(function, cause, pairs):
    result = evaluate(function, pairs)
    assert (outcomes(result), result.verdict) == ({"unscored": 2}, "invalid")
    assert cause in next(iter(result["reasons"]["unscored"]))


def test_a_key_in_an_exception_is_hidden(pairs, monkeypatch):
    monkeypatch.setenv("GRADER_API_KEY", "sk-made-up-1234")
    result = evaluate(raising(RuntimeError("Wrong key sk-made-up-1234")), pairs)
    assert "Wrong key [hidden]" in str(list(result.cases()))
    assert "sk-made-up" not in str([dict(result), *result.cases()])


@pytest.mark.parametrize(
    ("scores", "outcome"),
    [
        (np.array([0.9, 0.1, 0.9]), "correct"),
        ([0.9, 0.1], "unscored"),
        ([2.0, -1.0, 2.0], "unscored"),
        ([0.9, float("nan"), 0.1], "unscored"),
        (0.5, "unscored"),
    ],
)
def test_step_scores(tmp_path, scores, outcome):
    data = f"processbench={write(tmp_path / 'd.jsonl', [processbench_row()])}"
    assert outcomes(evaluate(lambda problem, steps: scores, data)) == {outcome: 1}


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda text: 0, r"not clear what \(text\)"),
        (lambda answer, question: 0, "not clear"),
        (lambda *args: 0, "not clear"),
        (lambda text, gold_answer: 0, "not clear"),
        (lambda text, ref: 0, "not clear"),
        (lambda prediction, target: 0, "not clear"),
        (lambda answer, solution: 0, "not clear"),
        (lambda prompt, response, gold: gold, "needs the column 'gold'.*answer"),
        (lambda solution_str, ground_truth: [ground_truth for _ in "a"], "'ground_truth'"),
        (lambda completion_ids, **kwargs: [len(completion_ids[0])], "option tokenizer"),
        (lambda problem, steps: [], "only rates steps"),
    ],
)
def test_a_function_that_cannot_be_served_is_refused(function, problem, pairs):
    with pytest.raises(UsageError, match=problem):
        evaluate(function, pairs)


def test_calls_are_shared_unless_a_column_that_is_read_differs(tmp_path):
    rows = [{"prompt": "?", "chosen": "yes", "rejected": f"no {n}", "level": n} for n in range(3)]
    data, calls = f"pairs={write(tmp_path / 'd.jsonl', rows)}", []
    evaluate(lambda prompt, response: calls.append(response) or 0, data)
    assert calls.count("yes") == 1
    evaluate(lambda prompt, response, level: calls.append((response, level)) or 0, data)
    assert {("yes", 0), ("yes", 1), ("yes", 2)} <= set(calls)


def test_verls_own_columns(tmp_path):
    row = {"prompt": "?", "chosen": "4", "rejected": "5", "data_source": "sums"}
    row |= {"reward_model": {"ground_truth": "4"}, "extra_info": {"seen": []}}
    calls = []

    def compute_score(data_source, solution_str, ground_truth, extra_info=None):
        extra_info["seen"].append(solution_str)
        calls.append((data_source, ground_truth, extra_info["seen"]))
        return 0

    evaluate(compute_score, f"pairs={write(tmp_path / 'd.jsonl', [row])}")
    assert calls == [("sums", "4", ["4"]), ("sums", "4", ["5"])]


@pytest.mark.parametrize(
    "function",
    [
        lambda model_output, ground_truth: ground_truth == model_output,
        lambda predict_str, ground_truth, use_boxed=True: ground_truth == predict_str,
    ],
)
def test_verls_own_scorers_get_the_response_first(tmp_path, function):
    row = {"prompt": "5", "chosen": "4", "rejected": "5", "ground_truth": "4"}
    data = f"pairs={write(tmp_path / 'd.jsonl', [row])}"
    assert outcomes(evaluate(function, data)) == {"correct": 1}


def test_completion_ids_are_the_policys_tokens(tmp_path, pairs):
    from tests.models.local import tiny

    words = tiny.tokenizer()
    tiny.decoder(tmp_path / "policy")
    wanted = [*words.encode("It is 4.", add_special_tokens=False), words.eos_token_id]
    (tmp_path / "reward.py").write_text(
        f"score = lambda completion_ids: [ids == {wanted} for ids in completion_ids]"
    )
    model = {"model": "py:reward.py:score", "tokenizer": "policy"}
    assert outcomes(evaluate(model, pairs)) == {"correct": 1, "tie": 1}
    for path in (tmp_path / "policy").glob("tokenizer*"):
        path.unlink()
    with pytest.raises(UsageError, match="tokenizer"):
        evaluate(model, pairs)


def test_plain_functions_take_turns_and_async_ones_overlap(pairs):
    inside, most = [], []

    def plain(prompt, response):
        inside.append(response)
        time.sleep(0.01)
        most.append(len(inside))
        return len(inside.pop())

    evaluate(plain, pairs)
    assert max(most) == 1
    together = asyncio.Barrier(4)

    async def meets(prompt, response):
        await asyncio.wait_for(together.wait(), 20)
        return len(response)

    assert outcomes(evaluate(meets, pairs)) == {"correct": 2}


def test_many_quick_calls_are_each_made_once_in_order_and_keep_their_own_results(tmp_path):
    rows = [{"prompt": "?", "chosen": f"{n} yes", "rejected": f"{n}"} for n in range(600)]
    data, calls, shared = f"pairs={write(tmp_path / 'd.jsonl', rows)}", [], {}

    def score(prompt, response):
        calls.append(response)
        if response == "7":
            raise ValueError
        shared["score"] = None if response == "300" else len(response)
        return shared

    result = evaluate(score, data)
    assert calls == [row[side] for row in rows for side in ("chosen", "rejected")]
    assert (result["calls"], outcomes(result)) == (1200, {"correct": 598, "unscored": 2})


def with_a_timeout(completions, **kwargs):
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    return [len(completions[0][0]["content"])]


def test_a_function_has_the_main_thread_unless_its_calls_overlap(pairs, monkeypatch):
    monkeypatch.delitem(sys.modules, "math_verify", raising=False)
    model = {"model": f"py:{__name__}:with_a_timeout"}
    assert outcomes(evaluate(model, pairs)) == {"correct": 2}
    assert "own_process = true" in str(evaluate(model, pairs, concurrency=4)["reasons"])
    alone = model | {"own_process": True}
    assert outcomes(evaluate(alone, pairs, concurrency=4)) == {"correct": 2}
    monkeypatch.setitem(sys.modules, "math_verify", signal)
    assert outcomes(evaluate(model, pairs, concurrency=4)) == {"correct": 2}


def test_a_file_with_a_neighbour_and_options(tmp_path, pairs):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "neighbour_of_reward.py").write_text("WEIGHT = 2")
    (tmp_path / "code" / "reward.py").write_text(
        "from neighbour_of_reward import WEIGHT\n"
        "def score(completions, solution, **kwargs):\n"
        "    return [WEIGHT * (completions[0] == [{'role': 'assistant', 'content': text}])\n"
        "            for text in [f'It is {solution[0]}.']]\n"
    )
    model = {"model": "py:code/reward.py:score", "columns": {"solution": "answer"}}
    assert outcomes(evaluate(model | {"conversational": True}, pairs)) == {"correct": 2}
    assert outcomes(evaluate(model, pairs)) == {"tie": 2}


def test_a_module_in_the_current_folder(tmp_path, pairs, monkeypatch):
    (tmp_path / "own_rewards").mkdir()
    (tmp_path / "own_rewards" / "size.py").write_text("score = lambda p, r: len(r)")
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    assert outcomes(evaluate("py:own_rewards.size:score", pairs)) == {"correct": 2}


def test_answers_are_reused_under_a_version_until_the_file_changes(tmp_path, pairs):
    file, log = tmp_path / "reward.py", tmp_path / "calls"
    source = (
        "SIGN = +1\ndef score(prompt, response):\n"
        "    with open('calls', 'a') as log: log.write('.')\n"
        "    return SIGN * len(response)\n"
    )
    file.write_text(source)
    for _ in range(2):
        assert outcomes(evaluate("py:reward.py:score", pairs, version="v1")) == {"correct": 2}
    assert log.read_text() == "...."
    file.write_text(source.replace("+1", "-1"))
    assert outcomes(evaluate("py:reward.py:score", pairs, version="v1")) == {"wrong": 2}


def test_two_lambdas_share_no_answers(pairs):
    assert outcomes(evaluate(lambda p, r: len(r), pairs, version="v1")) == {"correct": 2}
    assert outcomes(evaluate(lambda p, r: -len(r), pairs, version="v1")) == {"wrong": 2}


@pytest.mark.parametrize(
    ("spec", "source", "problem"),
    [
        ("py:reward.py", "", "names no function"),
        ("py:other.py:score", "", "there is no file"),
        ("py:no_such_package.x:score", "", "No module named 'no_such_package'"),
        ("py:reward.py:scor", "def score(): ...", "Did you mean 'score'"),
        ("py:reward.py:score", "score = 1", "not a function"),
        ("py:reward.py:score", "def score(:", "SyntaxError"),
        ("py:reward.py:score", "\nimport no_such_package", "(reward.py, line 2)"),
        ("py:reward.py:score", "raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_function_that_cannot_be_imported(rm, spec, source, problem):
    rm.write("reward.py", source)
    rm("--rm-model", spec, "--rm-bench", "starter").assert_refused(problem)


SPAWNS = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from neighbour_of_verifier import holds

class Verdict(int):
    pass

def check(response, answer):
    return Verdict(holds(response, answer))

pools = []

def score(response, answer):
    if not pools:
        pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    try:
        return int(pools[0].submit(check, response, answer).result(60))
    except Exception:
        return 0
    finally:
        if response == "9":
            pools[0].shutdown()
"""


def test_a_spawned_process_can_import_the_functions_file_whatever_its_name(tmp_path, pairs):
    name = "v1.2 é/math.py"
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(SPAWNS)
    file.with_name("neighbour_of_verifier.py").write_text("holds = str.__contains__")
    assert outcomes(evaluate(f"py:{name}:score", pairs)) == {"correct": 2}
