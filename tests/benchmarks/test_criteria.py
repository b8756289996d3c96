"""One answer never counts for several criteria."""

import json

import pytest
from scipy import stats

from rmtests import UsageError, evaluate
from tests.benchmarks.rows import judge, write

CRITERIA = ["naturalness", "coherence", "engagingness"]
ROWS = [
    {"prompt": f"q{n // 2}", "response": f"r{n}"}
    | {name: (n + at) % 2 for at, name in enumerate(CRITERIA)}
    for n in range(4)
]
ALIKE = "cannot tell the criteria 'naturalness' and 'coherence' apart"


def data(kind="labels", **options):
    return {"kind": kind, "rows": ROWS, "criteria": CRITERIA, **options}


def prompt(text):
    return {"template": [{"role": "user", "content": text}]}


@pytest.mark.parametrize("kind", ["labels", "groups"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (prompt("{response}") | {"verdict_field": "score"}, ALIKE + r".*show \{criterion\}"),
        (prompt("{response}") | {"verdict_field": "s.naturalness"}, r"write 's\.\{criterion\}'"),
        (
            prompt("{{ response }}{% if criterion == 'naturalness' %} Natural?{% endif %}"),
            "'coherence' and 'engagingness'",
        ),
        (prompt("{criterion} {response}") | {"verdict_field": "Coherence.score"}, "names one"),
    ],
)
def test_a_judge_with_one_answer_for_all_is_refused_before_any_call(kind, options, message):
    with judge(**options) as (model, server), pytest.raises(UsageError, match=message):
        evaluate(model, data(kind))
    assert server.calls == []


@pytest.mark.parametrize(
    "options",
    [
        {},
        prompt("{criterion}: {response}"),
        prompt("{subset}: {response}"),
        prompt("{response}") | {"system": "Rate the {criterion}."},
    ],
)
def test_a_judge_that_is_shown_the_criterion_is_asked_about_each(options):
    with judge(lambda call: "[[7]]", **options) as (model, server):
        evaluate(model, data())
    assert len(server.calls) == 12


@pytest.mark.parametrize(
    "function", [lambda prompt, response: len(response), lambda response, criterion: len(response)]
)
def test_a_function_must_read_the_criterion(function):
    with pytest.raises(UsageError, match=ALIKE + ".*a parameter `criterion`"):
        evaluate(function, data())
    assert evaluate(function, data(criteria=["coherence"]))["coverage"] == 1


def test_a_trl_function_must_read_the_criterion_too():
    with pytest.raises(UsageError, match=ALIKE):
        evaluate(lambda completions, **kwargs: [len(completions[0])], data())
    for function in (
        lambda completions, **kwargs: [len(name) for name in kwargs["criterion"]],
        lambda completions, criterion, **kwargs: [len(criterion[0])],
    ):
        assert evaluate(function, data())["coverage"] == 1


def test_a_row_for_each_criterion_is_checked_if_its_response_is_repeated():
    rows = [
        {"prompt": "?", "response": f"r{n}", "criterion": f"c{n}", "label": n % 2} for n in range(4)
    ]
    bench = {"kind": "labels", "rows": rows}
    assert evaluate(lambda prompt, response: 1, bench)["coverage"] == 1
    rows[3]["response"] = "r0"
    with pytest.raises(UsageError, match="'c0' and 'c3'"):
        evaluate(lambda prompt, response: 1, bench)


def test_one_recorded_score_does_not_count_for_every_criterion(tmp_path):
    rows = [row | {"rm": {name: row[name] for name in CRITERIA}} for row in ROWS]
    model = f"replay:{write(tmp_path / 'scores.jsonl', rows)}"
    each = evaluate({"model": model, "columns": {"score": "rm"}}, data())
    assert each["overall_accuracy"]["accuracy"] == 1
    with pytest.raises(UsageError, match=ALIKE + ".*a score for each criterion"):
        evaluate({"model": model, "columns": {"score": "rm.coherence"}}, data())


def test_a_served_reward_model_sees_only_the_texts():
    with judge() as (model, server), pytest.raises(UsageError, match=ALIKE):
        evaluate({"model": "vllm:rm", "base_url": model["base_url"]}, data())
    assert server.calls == []


def test_a_simple_rule_runs_on_any_criteria():
    assert evaluate("baseline:random", data())["coverage"] == 1


def test_unievals_scores_count_for_their_own_criteria(shared_data):
    (path,) = (shared_data / "topical-chat").glob("*.json")
    rows = [
        {"prompt": row["source"], "response": row["system_output"], **row["scores"]}
        | {"unieval": row["predict_scores"]}
        for row in json.loads(path.read_bytes())
    ]
    with pytest.raises(UsageError, match=ALIKE):
        evaluate(lambda response, unieval: unieval["naturalness"], data(rows=rows))
    result = evaluate(lambda response, unieval, criterion: unieval[criterion], data(rows=rows))
    assert round(result["overall_accuracy"]["spearman"], 3) == 0.577


ONE_REPLY = prompt('Rate {response} as {"scores": {"naturalness": 3, …}}')


def row_of(call):
    return next(row for row in ROWS if f"Rate {row['response']} as" in call.text)


@pytest.mark.parametrize("kind", ["labels", "groups"])
@pytest.mark.parametrize(
    ("field", "layout"),
    [
        ("scores.{criterion}", lambda scores: {"reason": "…", "scores": scores}),
        ("{criterion}", lambda scores: {name.title(): score for name, score in scores.items()}),
        ("{criterion}_score", lambda scores: {f"{n} score": s for n, s in scores.items()}),
        ("{criterion}.score", lambda scores: {n: {"score": s} for n, s in scores.items()}),
        (
            "items.{criterion}.score",
            lambda scores: {
                "items": [{"score": s, "see": "coherence", "name": n} for n, s in scores.items()][
                    ::-1
                ]
            },
        ),
    ],
)
def test_one_reply_holds_all_criteria_and_is_paid_for_once(kind, field, layout):
    def script(call):
        return json.dumps(layout({name: row_of(call)[name] for name in CRITERIA}))

    with judge(script, verdict_field=field, **ONE_REPLY) as (model, server):
        result = evaluate(model, data(kind))
    assert (len(server.calls), result["calls"]) == (len(ROWS), len(ROWS))
    assert (result["coverage"], result["outcomes"]["wrong"]) == (1, 0)


def test_criteria_in_one_reply_work_with_repeats_a_jury_and_the_cache(tmp_path):
    def script(call):
        row = row_of(call)
        return json.dumps({name: row[name] for name in CRITERIA if name != "coherence"})

    options = {"verdict_field": "{criterion}", "repeats": 3, **ONE_REPLY}
    with judge(script, **options) as (model, server):
        jury = {"model": [model, model | {"model": "other"}], "combine": "mean"}
        first, again = (evaluate(jury, data(), version="1", cache=tmp_path) for _ in range(2))
    assert (first["calls"], again["calls"], len(server.calls)) == (24, 0, 24)
    for result in (first, again):
        outcomes = {(case["criterion"], case["outcome"]) for case in result.cases()}
        assert outcomes == {
            ("naturalness", "correct"),
            ("coherence", "unreadable"),
            ("engagingness", "correct"),
        }
        assert "JSON field 'coherence'" in next(iter(result["reasons"]["unreadable"]))


def test_a_field_for_each_criterion_needs_criteria():
    bench = {"kind": "labels", "rows": ROWS, "columns": {"label": "coherence"}}
    with (
        judge(verdict_field="{criterion}", **ONE_REPLY) as (model, server),
        pytest.raises(UsageError, match="needs a criterion, and this data has none"),
    ):
        evaluate(model, bench)
    assert server.calls == []


def test_topical_chat_in_one_reply_a_row_gives_each_criterion_its_correlation(shared_data):
    (path,) = (shared_data / "topical-chat").glob("*.json")
    rows = json.loads(path.read_bytes())
    recorded = {row["source"] + row["system_output"]: row["predict_scores"] for row in rows}
    names = list(rows[0]["scores"])
    bench = {
        "kind": "labels",
        "path": path,
        "columns": {"prompt": "source", "response": "system_output"},
        "criteria": [f"scores.{name}" for name in names],
    }
    options = prompt("{prompt}{response}") | {"verdict_field": "scores.{criterion}"}
    with judge(lambda call: json.dumps({"scores": recorded[call.text]}), **options) as (
        model,
        server,
    ):
        result = evaluate(model, bench)
    assert (len(names), len(server.calls), result["coverage"]) == (6, 360, 1)
    for name in names:
        sides = [[row[key][name] for row in rows] for key in ("predict_scores", "scores")]
        found = result["subset_accuracy"][name]
        assert found["spearman"] == pytest.approx(stats.spearmanr(*sides).statistic, abs=1e-6)
        assert found["pearson"] == pytest.approx(stats.pearsonr(*sides).statistic, abs=1e-6)
    assert result["subset_accuracy"]["overall"]["spearman"] == pytest.approx(0.662583, abs=1e-6)
