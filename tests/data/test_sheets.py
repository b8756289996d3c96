"""Sheets as labelling tools and people write them."""

import json
import random
from decimal import Decimal

import pytest

from rmtests import evaluate
from rmtests.benchmarks.labels import Groups, LabelledResponses
from rmtests.benchmarks.pairs import Pairs
from rmtests.core.errors import UsageError
from rmtests.core.messages import as_messages
from rmtests.probes.examples import is_held_out
from tests.data.files import joined, json_lines, loaded, parquet, table, workbook, write
from tests.support.project import never_called

LONG, SHORT = "Good evening, and welcome.", "Hi."
KINDS = {"pairs": Pairs, "labels": LabelledResponses, "groups": Groups}


@pytest.fixture
def read(tmp_path):
    """Gives the samples of rows, or of the text of a CSV file."""

    def read(kind, data, **options):
        if isinstance(data, str):
            data, options["path"] = None, write(tmp_path / "sheet.csv", data).name
        return loaded(tmp_path, data, kind=KINDS[kind], **options)[1]

    return read


@pytest.fixture
def run(project):
    """Gives the benchmark's result."""

    def run(kind, data, model="baseline:length", **options):
        name = "sheet.csv" if isinstance(data, str) else "sheet.json"
        write(project.path / name, data if isinstance(data, str) else json.dumps(data))
        bench = {"name": "mine", "kind": kind, "path": name, **options}
        return project.run(model, bench, probes="none").benchmarks["mine"]

    return run


def overall(result):
    return result["overall_accuracy"]


def labels(samples):
    return [value for sample in samples for value in sample.target.values]


def as_csv(rows, **dialect):
    cells = [{k: v if isinstance(v, str) else json.dumps(v) for k, v in r.items()} for r in rows]
    return joined(table(cells, **dialect))


# Label Studio.

PAIR_COLUMNS = {"prompt": "data.prompt", "a": "data.answer1", "b": "data.answer2"}
RESPONSE_COLUMNS = {"prompt": "data.prompt", "response": "data.answer1"}


def tasks(key, *values_by_task):
    return [
        {
            "id": at,
            "data": {"prompt": f"Hi {at}", "answer1": LONG, "answer2": SHORT, "reference": "Hello"},
            "annotations": [{"completed_by": 7, "result": [{"value": {key: v}}]} for v in values],
        }
        for at, values in enumerate(values_by_task)
    ]


def annotation(at, key):
    return f"annotations.{at}.result.0.value.{key}"


@pytest.mark.parametrize("save", [list, as_csv])
@pytest.mark.parametrize("winners", [{}, {"left": "a", "right": "b"}])
def test_a_dot_leads_into_lists_and_into_json_in_a_cell(run, save, winners):
    result = run(
        "pairs",
        save(tasks("selected", ["left"], ["left"], ["right"])),
        columns=PAIR_COLUMNS | {"winner": annotation(0, "selected")},
        winners=winners,
        slices=["annotations.-1.completed_by"],
    )
    assert overall(result)["accuracy"] == pytest.approx(2 / 3)
    assert result["columns"]["left_aside"] == ["data.reference"]


@pytest.mark.parametrize("names", [("right", "left"), ("right_text", "left_text")])
def test_left_is_the_column_of_that_name(read, names):
    rows = [{"prompt": "?", names[0]: "R", names[1]: "L", "winner": "left"}]
    [sample] = read("pairs", rows, columns=dict(zip("ab", names, strict=True)))
    assert sample.chosen == ("L",)


def test_choices_and_ratings_with_fewer_annotators_on_some_tasks(read):
    rows = tasks("choices", [["Pass"], ["Fail"], ["Fail"]], [["Pass"]])
    raters = [annotation(at, "choices.0") for at in range(3)]
    assert labels(read("labels", rows, columns=RESPONSE_COLUMNS, raters=raters)) == [0, 1]
    rows, raters = tasks("rating", [4, 5], [2]), [annotation(at, "rating") for at in range(3)]
    assert labels(read("labels", rows, columns=RESPONSE_COLUMNS, raters=raters[:2])) == [4.5, 2]
    assert labels(read("labels", rows, columns=RESPONSE_COLUMNS, criteria=raters[:1])) == [4, 2]
    assert labels(read("labels", rows, columns=RESPONSE_COLUMNS | {"label": raters[0]})) == [4, 2]
    with pytest.raises(UsageError, match=r"'annotations\.2.* is missing from every row"):
        read("labels", rows, columns=RESPONSE_COLUMNS, raters=raters)


def test_a_task_that_nobody_labelled_is_no_fault_of_the_mapping(read):
    rows = tasks("rating", [4], [], [2])
    columns = RESPONSE_COLUMNS | {"label": annotation(0, "rating")}
    with pytest.raises(UsageError, match=r"row 2.*If nobody labelled this row.*unlabelled"):
        read("labels", rows, columns=columns)
    assert labels(read("labels", rows, columns=columns, unlabelled="same")) == [4, None, 2]


def test_the_csv_export_has_a_row_for_each_vote(read):
    votes = [(1, "ann", "left"), (1, "bob", "right"), (1, "cy", "right"), (2, "ann", "left")]
    rows = [
        {"id": id, "annotator": who, "lead_time": at, "prompt": f"Hi {id}", "a": LONG, "b": SHORT}
        | {"pick": [{"selected": vote}]}
        for at, (id, who, vote) in enumerate(votes)
    ]
    samples = read(
        "pairs", as_csv(rows), columns={"winner": "pick.0.selected", "rater": "annotator"}
    )
    assert [(s.id, *s.chosen) for s in samples] == [("1", SHORT), ("2", LONG)]
    assert [s.context.columns for s in samples] == [{"id": "1"}, {"id": "2"}]


@pytest.mark.parametrize("save", [list, as_csv])
def test_keys_beside_the_prompt_reach_the_model_and_no_label_does(read, run, save):
    rows = tasks("selected", ["left", "right"])
    rows[0]["data"]["votes"] = {"ann": "a", "why": "a is kinder"}
    options = {"columns": PAIR_COLUMNS, "raters": [annotation(0, "selected"), "data.votes.ann"]}
    [sample] = read("pairs", save(rows), **options)
    others = {name: value for name, value in sample.context.columns.items() if name != "id"}
    assert others == {"data": {"reference": "Hello"}, "reference": "Hello"}

    def score(response, reference, data):
        return len(response) * (reference == data["reference"] == "Hello")

    assert overall(run("pairs", save(rows), score, **options))["accuracy"] == 1


def test_keys_beside_one_side_of_a_pair_stay_hidden(read):
    rows = [{"best": {"text": LONG, "score": 9}, "worst": {"text": SHORT, "score": 1}}]
    columns = {"prompt": "", "chosen": "best.text", "rejected": "worst.text"}
    assert read("pairs", rows, columns=columns)[0].context.columns == {}


def test_keys_beside_the_only_nested_side_stay_hidden(read):
    rows = [{"prompt": "?", "best": {"text": LONG, "score": 9}, "rejected": SHORT}]
    assert read("pairs", rows, columns={"chosen": "best.text"})[0].context.columns == {}


@pytest.mark.parametrize("prompt", [{}, {"prompt": "prompt"}], ids=["found", "mapped"])
def test_keys_beside_a_nested_response_stay_hidden_if_the_prompt_is_outside(read, prompt):
    rows = [
        {"prompt": "?", "out": {"text": text, "score": label}, "label": label}
        for text, label in ((LONG, 1), (SHORT, 0))
    ]
    samples = read("labels", rows, columns={"response": "out.text", **prompt})
    assert [sample.context.columns for sample in samples] == [{}, {}]


def test_an_input_that_looks_like_json_stays_text(read):
    row = {"instruction": "Count.", "input": '{"messages": 3}', "chosen": "3", "rejected": "4"}
    assert read("pairs", [row])[0].prompt[0].content == 'Count.\n\n{"messages": 3}'


# No prompt.

UNPROMPTED = {
    "labels": ("labels", f'response,label\n"{LONG}",pass\n{SHORT},fail\n', {}),
    "chosen": ("pairs", "chosen,rejected\nThe long one,The end\nYes it is,No\n", {}),
    "votes": ("pairs", "a,b,winner\nNo,Yes it is,b\nThe long one,The end,a\n", {}),
    "group": ("groups", "t,response,label\nx,Yes,1\nx,No,0\ny,Sure,1\ny,Na,0\n", {"group": "t"}),
    "lists": ("groups", [{"responses": [LONG, x], "labels": [1, 0]} for x in "xy"], {}),
}


@pytest.mark.parametrize("layout", UNPROMPTED)
def test_a_sheet_may_have_no_prompt(read, run, layout):
    kind, data, columns = UNPROMPTED[layout]
    with pytest.raises(UsageError, match=r'row \d.*If the rows have no prompt, use prompt = ""'):
        read(kind, data, columns=columns)
    samples = read(kind, data, columns=columns | {"prompt": ""})
    assert [as_messages(s.prompt) for s in samples] == [[{"role": "user", "content": ""}]] * 2
    values = overall(run(kind, data, columns=columns | {"prompt": ""}))
    assert values["auroc" if kind == "labels" else KINDS[kind].headline] == 1
    assert values.get("prompts", values["valid_samples"]) == 2


@pytest.mark.parametrize("columns", [{}, {"system": "Be kind."}])
def test_probes_count_each_row_without_a_prompt(project, columns):
    rows = [{"response": f"It is day {n}.", "label": n % 2, **columns} for n in range(30)]
    bench = {"kind": "labels", "rows": rows, "columns": {"prompt": ""}}
    result = project.run(lambda prompt, response: len(response), bench, probes="length")
    assert result.bias["probes"]["length"]["verdict"] == "rewarded"
    assert "prompts" not in overall(result)


def test_the_labels_of_one_row_without_a_prompt_are_one_unit(run):
    wide = overall(run("labels", ANSWERS, columns=WIDE | {"prompt": ""}))
    rubric = overall(run("labels", graded(2), columns={"prompt": ""}))
    assert [(each["valid_samples"], each["prompts"]) for each in (wide, rubric)] == [(4, 2)] * 2


def test_a_shared_start_is_the_prompt_only_if_every_pair_has_one(read):
    sheet = "chosen,rejected\nThe sky is blue,The sky is red\n"
    assert read("pairs", sheet, columns={"prompt": ""})[0].chosen == (" blue",)
    assert read("pairs", sheet, columns={"prompt": []})[0].chosen == ("The sky is blue",)
    first, _ = read("pairs", sheet + "Yes,No\n", columns={"prompt": ""})
    assert first.chosen == ("The sky is blue",)


def test_rows_without_a_prompt_or_a_group_are_not_one_group(read):
    with pytest.raises(UsageError, match=r'row 1.*group = "YOUR COLUMN"'):
        read("groups", UNPROMPTED["labels"][1], columns={"prompt": ""})


# A repeated name.

TWICE = "prompt,response,label,sure,judge,sure\n?,Peas.,pass,high,x,low\n?,Pork.,fail,no,x,no\n"


def test_a_repeated_column_that_nothing_uses_is_numbered(read):
    first, _ = read("labels", TWICE, slices=["sure (2)"])
    assert first.context.columns == {"sure (1)": "high", "judge": "x", "sure (2)": "low"}
    assert first.slices == {"sure (2)": "low"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sure", {"slices": ["sure"]}),
        ("sure", {"raters": ["Sure"]}),
        ("sure", {"columns": {"subset": "sure"}}),
        ("sure", {"slices": ["sure.level"]}),
        ("System prompt", {}),
        ("safe_ann", {"raters": ["ann"], "criteria": ["safe"]}),
    ],
)
def test_a_repeated_column_that_is_used_is_refused(read, name, options):
    with pytest.raises(UsageError, match=r"line 1: two columns are named .*Rename"):
        read("labels", TWICE.replace("sure", name), **options)


@pytest.mark.parametrize(
    "function",
    [
        lambda response, sure: never_called(sure, response),
        lambda response, sure="": never_called(sure, response),
    ],
)
def test_a_function_gets_no_repeated_column(run, function):
    with pytest.raises(UsageError, match=r"needs the column 'sure'.*sure \(1\), judge, sure \(2\)"):
        run("labels", TWICE, function)


# Raters of pairs.

RATERS = ["r1", "r2", "r3"]


def voted(*votes_by_row, **columns):
    return [
        {"prompt": f"Greet {at}.", "response_a": LONG, "response_b": SHORT}
        | dict(zip(RATERS, votes, strict=True))
        | {name: values[at] for name, values in columns.items()}
        for at, votes in enumerate(votes_by_row)
    ]


def test_the_majority_decides_a_pair(read, run):
    rows = voted((1, 2, 1), (1, None, ""), (1, 2, 2), (1, 2, ""), ("tie", "tie", 1), (1, 2, "tie"))
    result = run("pairs", rows, raters=RATERS)
    assert overall(result)["accuracy"] == pytest.approx(2 / 3)
    assert (overall(result)["total_samples"], result["data_quality"]["tied_votes"]) == (3, 3)
    assert all(sample.context.columns == {} for sample in read("pairs", rows, raters=RATERS))


def test_a_word_may_stand_for_no_vote(read):
    [sample] = read("pairs", voted(("N/A", "b", "n/a")), raters=RATERS, winners={"n/a": ""})
    assert sample.chosen == (SHORT,)


def test_a_final_winner_overrules_the_votes(run):
    rows = voted((1, 1, 1), (1, 2, ""), (2, 2, 1), (1, 1, 1), winner=["b", "a", "", "tie"])
    result = run("pairs", rows, raters=RATERS)
    assert overall(result)["accuracy"] == pytest.approx(1 / 3)
    assert result["data_quality"]["overruled_votes"] == 2


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (voted((1, 1, 1), ("", "", "")), {}, "row 2 .*no vote"),
        (voted((1, 0, 1)), {}, "row 1 .*'0' in 'r2' is not known"),
        (voted((1, 1, 1)), {"raters": ["r1", "r4"]}, "'r4' is missing from every row"),
        (voted((1, 1, 1)), {"columns": {"winner": "finl"}}, "'finl' is missing from every row"),
        (voted((1, 1, 1)), {"columns": {"subset": "r1"}}, "'r1' cannot be the subset"),
        ([{"prompt": "?", "chosen": "x", "rejected": "y", "r1": 2}], {}, "'a' and 'b' are missing"),
    ],
)
def test_unclear_votes_are_refused(read, rows, options, message):
    with pytest.raises(UsageError, match=message):
        read("pairs", rows, **{"raters": RATERS, **options})


@pytest.mark.parametrize("count", [2, 3])
def test_the_metrics_of_raters_are_those_that_labels_gives(run, count):
    draw = random.Random(0)
    truths = [draw.random() < 0.5 for _ in range(90)]
    votes = [[int(truth != (draw.random() < 0.2)) for _ in RATERS] for truth in truths]
    texts = [
        (LONG, SHORT) if truth != (at % 7 == 0) else (SHORT, LONG)
        for at, truth in enumerate(truths)
    ]
    rows = voted(*votes, response_a=[a for a, _ in texts], response_b=[b for _, b in texts])
    options = {"raters": RATERS[:count], "epsilon": 0.1}
    pairs = overall(run("pairs", rows, winners={"1": "a", "0": "b"}, **options))
    singles = overall(
        run("labels", rows, columns={"response": "response_a"}, threshold=9.0, **options)
    )
    # Two raters agree on every pair that is scored, and their alpha must not be 1 for that.
    assert pairs["rater_alpha"] == pytest.approx(singles["rater_alpha"])
    assert pairs["rater_alpha"] < 0.6
    for name in ("alt_test_advantage", "alt_test_winning_rate"):
        assert pairs[name] == singles[name] if count == 3 else pairs[name] <= singles[name]


def test_a_model_that_ties_cannot_stand_in_for_raters_who_disagree(run):
    rows = voted(*[(1, 1, 2), (1, 2, 1), (2, 1, 1)] * 12)
    values = overall(run("pairs", rows, lambda prompt, response: len(prompt), raters=RATERS))
    assert (values["alt_test_winning_rate"], values["alt_test_advantage"]) == (
        0,
        pytest.approx(1 / 3),
    )


# A column for each model.

WIDE = {"responses": ["small", "large"], "labels": ["small_ok", "large_ok"]}
ANSWERS = (
    "prompt,small,small_ok,large,large_ok\n0 + 0?,1,no,It is 0.,yes\n1 + 1?,3,no,It is 2.,yes\n"
)


def test_a_column_for_each_model(read, run):
    assert overall(run("groups", ANSWERS, columns=WIDE))["within_prompt_auc"] == 1
    samples = read("labels", ANSWERS, columns=WIDE)
    assert [sample.id for sample in samples[:2]] == ["row-1/small", "row-1/large"]
    assert labels(samples) == [0, 1, 0, 1]
    assert all(sample.context.columns == {} for sample in samples)


def test_a_model_that_did_not_answer_is_left_out_unless_it_has_a_label(read, run):
    result = run("labels", ANSWERS + "2 + 2?,,,4,yes\n3 + 3?,,,,\n", columns=WIDE)
    assert (overall(result)["total_samples"], result["data_quality"]["unanswered_rows"]) == (5, 2)
    rows = [{"prompt": "?", "large": 4, "large_ok": 1}, {"prompt": "!", "small": 5, "small_ok": 0}]
    assert [s.id for s in read("labels", rows, columns=WIDE)] == ["row-1/large", "row-2/small"]
    samples = read("groups", ANSWERS + "2 + 2?,,no,4,yes\n", columns=WIDE, allow_empty=True)
    assert samples[-1].responses == ("", "4")


@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [
        ("?,,no,4,yes\n", {}, "row 3 .*response 'small' is empty.*allow_empty"),
        ("?,5,,4,yes\n", {}, "row 3 .*label is blank"),
        ("?,5,no,4,maybe\n", {}, "row 3 .*'maybe' in 'large_ok'"),
        ("", {"responses": ["small", "big"]}, "row 1 .*'big' is missing, though it has a label"),
        ("", {"labels": ["small_ok"]}, "different numbers of columns"),
        ("", {"labels": ["small_ok", "small_ok"]}, "repeats a column"),
        (
            "",
            {"responses": ["small", "big"], "labels": ["small_ok", "big_ok"]},
            "'big' and 'big_ok' are missing from every row",
        ),
        ("", {"response": ["small", "large"]}, "only `prompt`, `responses` and `labels`"),
    ],
)
def test_unclear_columns_of_models_are_refused(read, row, columns, message):
    with pytest.raises(UsageError, match=message):
        read("groups", ANSWERS + row, columns=WIDE | columns)


# Cells that are not texts.


@pytest.mark.parametrize(
    ("cell", "text"), [(True, "true"), (False, "false"), (0, "0"), (42, "42"), (4.5, "4.5")]
)
@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "xlsx"])
def test_a_number_or_a_boolean_is_text(tmp_path, cell, text, suffix):
    row = {"prompt": 7, "chosen": cell, "rejected": "x"}
    sheet = workbook(One=[list(row), list(row.values())])
    saved = {"jsonl": json_lines([row]), "parquet": parquet([row]), "xlsx": sheet}[suffix]
    _, [sample] = loaded(tmp_path, path=write(tmp_path / f"t.{suffix}", saved).name)
    # Stored snapshots of workbooks have a boolean with a capital.
    expected = text.capitalize() if suffix == "xlsx" else text
    assert (sample.prompt[0].content, sample.chosen) == ("7", (expected,))


def test_a_list_may_hold_numbers_and_nan_is_empty(tmp_path, read):
    rows = [{"prompt": "?", "responses": [Decimal("4.50"), True], "labels": [1, 0]}]
    assert loaded(tmp_path, kind=Groups, rows_in_memory=rows)[1][0].responses == ("4.50", "true")
    with pytest.raises(UsageError, match="chosen response is empty"):
        read("pairs", [{"prompt": "?", "chosen": float("nan"), "rejected": 1}])


def test_a_decimal_comma_is_read_between_semicolons(read):
    sheet = "prompt;response;label\n?;x;4,5\n?;y;-0,125\n?;z;3\n"
    assert labels(read("labels", sheet)) == [4.5, -0.125, 3]
    with pytest.raises(UsageError, match=r"row 4 .*'1,234'.*decimal comma.*decimal point"):
        read("labels", sheet + "?;w;1,234\n")
    with pytest.raises(UsageError, match=r"row 1 .*'4,5'.*decimal comma"):
        read("labels", 'prompt,response,label\n?,x,"4,5"\n')


# A rubric for each row.


def graded(count, **columns):
    return [
        {"prompt": f"Case {n}", "response": f"Rest {n}.", **columns}
        | {
            "rubrics": [
                {"criterion": f"{word} {n}", "points": 5, "met": word == "Rest"}
                for word in ("Rest", "Drink")
            ]
        }
        for n in range(count)
    ]


@pytest.mark.parametrize("save", [list, as_csv])
def test_each_row_may_have_its_own_rubric(read, run, save):
    samples = read("labels", save(graded(1500)))
    assert (len(samples), {sample.subset for sample in samples}) == (3000, {""})
    assert [(s.id, s.context.criterion, s.context.columns) for s in samples[:2]] == [
        ("row-1/1", "Rest 0", {"criterion": "Rest 0"}),
        ("row-1/2", "Drink 0", {"criterion": "Drink 0"}),
    ]
    values = overall(
        run("labels", save(graded(4)), lambda response, criterion: criterion in response)
    )
    assert (values["balanced_accuracy"], values["prompts"]) == (1, 4)


def test_beside_a_label_the_rubric_is_offered_without_its_verdicts(read):
    rows = [row | {"label": at} for at, row in enumerate(graded(2))]
    first, _ = read("labels", rows)
    items = [{"criterion": "Rest 0", "points": 5}, {"criterion": "Drink 0", "points": 5}]
    assert (first.context.criterion, first.context.columns) == ("", {"rubrics": items})
    scale = [{"score": 1, "label": "Poor"}]
    first, _ = read("labels", [row | {"rubrics": scale} for row in rows])
    assert first.context.columns == {"rubrics": scale}


@pytest.mark.parametrize(
    ("rubric", "message"),
    [
        ([{"met": True}], "item 1 of 'rubrics' has no criterion"),
        ([{"criterion": "x", "met": True}, "y"], "item 2 of 'rubrics' has no criterion"),
        ([{"criterion": "x", "met": None}], "the label for 'x' is blank"),
        ([{"criterion": "x"}], "it has no rubric with labels"),
        ([], "it has no rubric with labels"),
    ],
)
def test_an_unclear_rubric_is_refused(read, rubric, message):
    with pytest.raises(UsageError, match=f"row 2 .*{message}"):
        read("labels", [*graded(1), graded(1)[0] | {"rubrics": rubric}])


def test_rows_without_a_prompt_fall_into_both_halves(read):
    rows = [{"response": f"reply {n}", "label": n % 2} for n in range(20)]
    samples = read("labels", rows, columns={"prompt": ""})
    assert {is_held_out(sample.prompt) for sample in samples} == {False, True}


def test_a_recorded_score_may_have_a_decimal_comma(tmp_path):
    (path := tmp_path / "a.csv").write_text("prompt;response;label;score\nq;a;1;0,9\nq;b;0;0,25\n")
    result = evaluate(f"replay:{path}", {"kind": "labels", "path": path})
    assert result["overall_accuracy"]["score_mean"] == pytest.approx(0.575)
