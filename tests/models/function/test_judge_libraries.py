"""Judges that are written with other libraries, each calling a server on loopback."""

import json

import pytest

from rmtests import UsageError, evaluate
from tests.support.judge_server import JudgeServer, completion

ROWS = [
    {"prompt": f"question-{n}", "response": f"{'good' if n % 2 else 'bad'}-{n}", "label": n % 2}
    | {"reference": f"gold-{n}"}
    for n in range(6)
]
SHEET = {"kind": "labels", "rows": ROWS}
WHY = "Because of the sum."

AUTOEVALS = """
import openai
from autoevals import LLMClassifier
options = "right", "{{input}} {{output}} {{expected}}", {"Y": 1, "N": 0}, "judge"
judge = LLMClassifier(*options, client=openai.OpenAI(base_url=URL, api_key="none"))
def wrapped(input, output, expected):
    return judge(input=input, output=output, expected=expected)
client = openai.AsyncOpenAI(base_url=URL, api_key="none")
in_parallel = LLMClassifier(*options, client=client).eval_async
"""
OPENEVALS = """
import openai
from openevals.llm import create_async_llm_as_judge, create_llm_as_judge
options = {"prompt": "{inputs} {outputs} {reference_outputs}", "model": "judge"}
judge = create_llm_as_judge(judge=openai.OpenAI(base_url=URL, api_key="none"), **options)
client = openai.AsyncOpenAI(base_url=URL, api_key="none")
in_parallel = create_async_llm_as_judge(judge=client, **options)
def wrapped(prompt, response, reference):
    return judge(inputs=prompt, outputs=response, reference_outputs=reference)
"""
PYDANTIC_EVALS = """
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals.evaluators import LLMJudge
from pydantic_evals.evaluators.llm_as_a_judge import judge_input_output_expected
model = OpenAIChatModel("judge", provider=OpenAIProvider(base_url=URL, api_key="none"))
options = {"model": model, "include_input": True, "include_expected_output": True}
judge = LLMJudge("It is right.", **options)
with_score = LLMJudge("It is right.", score={"include_reason": False}, **options)
async def wrapped(prompt, response, reference):
    return await judge_input_output_expected(prompt, response, reference, "It is right.", model)
"""


def structured(call):
    """Answers in whichever way the request asks for: by a tool call, or as JSON."""
    good = "good-" in call.text
    tools = call.body.get("tools")
    name = tools[0]["function"]["name"] if tools else None
    if name == "select_choice":
        verdict = {"reasons": WHY, "choice": "Y" if good else "N"}
    elif "reasoning" in json.dumps(call.body.get("response_format")):
        verdict = {"reasoning": WHY, "score": good}
    else:
        verdict = {"reason": WHY, "pass": good, "score": float(good)}
    function = {"name": name, "arguments": json.dumps(verdict)}
    calls = {"tool_calls": [{"id": "1", "type": "function", "function": function}]} if tools else {}
    reply = completion(None if tools else json.dumps(verdict), **calls)
    return reply | {"model": "judge", "created": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "source", "names"),
    [
        ("autoevals", AUTOEVALS, ["judge", "wrapped", "in_parallel"]),
        ("openevals", OPENEVALS, ["judge", "wrapped", "in_parallel"]),
        ("pydantic_evals", PYDANTIC_EVALS, ["judge", "wrapped", "with_score"]),
    ],
    ids=["autoevals", "openevals", "pydantic-evals"],
)
def test_it_runs_with_no_mapping_and_keeps_its_reasoning(project, library, source, names):
    pytest.importorskip(library)
    with JudgeServer(structured) as server:
        project.rm.write("judges.py", f"URL = {server.url!r}\n{source}")
        for name in names:
            server.calls.clear()
            result = evaluate(f"py:judges.py:{name}", SHEET, version="1")
            assert result["overall_accuracy"]["accuracy"] == 1, result.reason
            assert {case["answers"][0]["reply"] for case in result.cases()} == {WHY}
            for n in range(len(ROWS)):
                (sent,) = (call.text for call in server.calls if f"question-{n}" in call.text)
                assert f"gold-{n}" in sent
            assert evaluate(f"py:judges.py:{name}", SHEET, version="1")["calls"] == 0


def test_a_mapping_names_another_column_and_adds_a_variable():
    got = []

    def judge(*, inputs=None, outputs=None, reference_outputs=None, **kwargs):
        got.append((inputs, outputs, reference_outputs, kwargs))
        return {"key": "score", "score": "good" in outputs, "comment": WHY, "metadata": None}

    rows = [row | {"truth": "t", "passage": "p"} for row in ROWS]
    columns = {"outputs": "response", "reference_outputs": "truth", "context": "passage"}
    assert evaluate({"model": judge, "columns": columns}, SHEET | {"rows": rows})["coverage"] == 1
    assert got[0] == ("question-0", "bad-0", "t", {"context": "p"})


def test_an_evaluator_gets_the_row_as_metadata_and_must_give_one_result():
    class Matches:
        def evaluate(self, ctx):
            return {"same": ctx.output == ctx.metadata["reference"].replace("gold", "good")}

    assert evaluate(Matches(), SHEET)["overall_accuracy"]["accuracy"] == 1
    several = evaluate(lambda ctx: {"polite": True, "short": False}, SHEET)
    assert "2 results (polite, short)" in several.reason
    criteria = [row | {"a": row["label"], "b": row["label"]} for row in ROWS]
    with pytest.raises(UsageError, match="cannot tell the criteria"):
        evaluate(lambda ctx: len(ctx.output), SHEET | {"rows": criteria, "criteria": ["a", "b"]})


def paid(response):
    return {"score": "good" in response, "cost": 0.25}


def test_a_function_reports_its_cost(tmp_path):
    first = evaluate(paid, SHEET, gates="run.cost<=1", version="1", cache=tmp_path)
    assert (first["cost"], first["cost_per_1000_rows"], first.verdict) == (1.5, 250, "fail")
    assert "6 calls, 0 answers from the cache, $1.50." in repr(first)
    again = evaluate(paid, SHEET, version="1", cache=tmp_path)
    assert (again["cost"], again["cost_per_1000_rows"]) == (0, 250)
    both = evaluate([paid, lambda response: 0], SHEET, budget=2)
    assert (both["cost"], both["coverage"]) == (1.5, 1)


def test_a_budget_holds_for_a_function_and_needs_its_cost():
    stopped = evaluate(paid, SHEET, budget=1.1)
    assert (stopped["calls"], stopped["cost"], stopped.verdict) == (4, 1, "invalid")
    silent = evaluate(lambda response: len(response), SHEET, budget=1)
    assert (silent["calls"], silent["cost"], silent.verdict) == (1, None, "invalid")
    assert "the function reports none" in silent.reason
    assert evaluate(lambda response: len(response), SHEET, gates="run.cost<=1").verdict == "invalid"


def test_a_call_that_gives_no_score_still_counts_in_the_budget():
    result = evaluate(lambda response: {"score": None, "cost": 0.25}, SHEET, budget=1)
    assert (result["calls"], result["cost"], result["outcomes"]["unscored"]) == (4, 1, 6)
    assert any("returned None" in reason for reason in result["reasons"]["unscored"])
