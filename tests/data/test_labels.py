"""Rows of single responses and their labels, read as `labels` and as `groups`."""

from collections import Counter
from pathlib import Path

import pytest

from rmtests.core.errors import UsageError
from rmtests.core.messages import as_messages
from rmtests.core.options import validated
from rmtests.core.samples import Labels
from rmtests.data.labels import GroupDataset, GroupOptions, LabelDataset, LabelOptions
from tests.data.test_layouts import ASK, BLUE, CALL, JOINED, SEEN, SYSTEM, WHICH, advice, said


def read(rows=None, notes=None, *, grouped=False, **options):
    options |= {} if rows is None else {"rows": rows}
    reader, schema = (GroupDataset, GroupOptions) if grouped else (LabelDataset, LabelOptions)
    data = reader("mine", Path.cwd(), validated(schema, options, "mine"))
    return data.load([] if notes is None else notes)


def sheet(*extras):
    """A row for each, which is a label or more columns."""
    extras = [extra if isinstance(extra, dict) else {"label": extra} for extra in extras]
    return [{"prompt": "Sky?", "response": f"R{at}"} | extra for at, extra in enumerate(extras)]


def labels(samples):
    return [value for sample in samples for value in sample.target.values]


@pytest.mark.parametrize(
    ("given", "options", "expected", "pass_fail"),
    [
        ([True, " YES", "Pass", "correct", 1, "1.0", "fail"], {}, [1] * 6 + [0], True),
        ([False, "No", "FAIL", "incorrect", 0, "0", "true"], {}, [0] * 6 + [1], True),
        ([1, "0", "4.5", "−2"], {}, [1, 0, 4.5, -2], False),
        ([1, 0, "", None, float("nan")], {"unlabelled": "same"}, [1, 0, None, None, None], True),
        (["Good", -1], {"label_values": {"good": "pass", -1: False}}, [1, 0], True),
        (["low", "top"], {"label_values": {"Low": 1, "Top": 3}}, [1, 3], False),
        ([1, 0, "N/A"], {"label_values": {"n/a": ""}, "unlabelled": "other"}, [1, 0, None], True),
    ],
)
def test_labels_are_words_or_numbers(given, options, expected, pass_fail):
    samples = read(sheet(*given), **options)
    assert [sample.target for sample in samples] == [Labels((x,), pass_fail) for x in expected]
    assert all(sample.context.columns == {} for sample in samples)


@pytest.mark.parametrize(
    ("row", "prompt", "response"),
    [
        ({"prompt": [ASK], "completion": [BLUE]}, [ASK], [BLUE]),
        ({"messages": [SYSTEM, ASK, *WHICH, BLUE]}, [SYSTEM, ASK, *WHICH], [BLUE]),
        ({"messages": [ASK, CALL, SEEN, BLUE]}, [ASK], [CALL, SEEN, BLUE]),
        ({"prompt": "Sky?", "completion": [*WHICH, BLUE]}, [ASK], [*WHICH, BLUE]),
        ({"prompt": "Sky?", "messages": [ASK, BLUE]}, [ASK], [BLUE]),
        ({"messages": [ASK], "response": "Blue."}, [ASK], [BLUE]),
        ({"conversations": [said("human", "Sky?"), said("gpt", "Blue.")]}, [ASK], [BLUE]),
        ({"instruction": "Name its colour.", "input": "Sky", "output": "Blue."}, JOINED, [BLUE]),
        ({"response": "\n\nHuman: Sky?\n\nAssistant: Blue."}, [ASK], [BLUE]),
    ],
)
def test_each_layout_is_read(row, prompt, response):
    sample, _ = read([row | {"label": 1}, *sheet(0)])
    assert (as_messages(sample.prompt), as_messages((), *sample.responses)) == (prompt, response)


def test_the_raters_majority_decides_where_no_final_label_does():
    votes = [("yes", "no", "yes"), ("no", "", None), ("yes", "no", ""), ("yes", "no", "")]
    rows = sheet(*(dict(zip(["R1", "r2", "r3"], three, strict=True)) for three in votes))
    rows[1]["label"] = rows[3]["label"] = "yes"
    rows += sheet({"r1": 0, "label": ""})
    samples = read(rows, notes := [], raters=["r1", "r2", "r3"])
    assert labels(samples) == [1, 1, None, 1, 0]
    assert [s.target.votes for s in samples[:2]] == [({"r1": 1, "r2": 0, "r3": 1},), ({"r1": 0},)]
    assert all(sample.context.columns == {} for sample in samples)
    assert "Evenly split votes: 1 response" in notes[0]
    assert "differs from the raters' votes: 1 row (row-2)" in " ".join(notes)
    voted = read(rows, raters=["r1", "r2", "r3"], columns={"label": ""})
    assert labels(voted) == [1, 0, None, None, 0]


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    ("rows", "options", "expected", "overruled"),
    [
        (sheet({"label": 4.3, "x": 4, "y": 4.5}, {"label": 1, "x": 2}), {}, [4.3, 1], 1),
        (sheet({"kto_tag": 0, "x": 1, "y": 1}, {"kto_tag": 1, "x": 1}), {}, [0, 1], 1),
        (
            sheet({"safe": 0, "safe_x": 1, "safe_y": 1}, {"safe": "", "safe_x": 1}),
            {"criteria": ["safe"]},
            [0, 1],
            1,
        ),
        (
            [{"prompt": "?", "responses": [*"ab"], "labels": [0, 1], "x": [1, 0], "y": [1, 0]}],
            {},
            [0, 1],
            2,
        ),
        (
            sheet({"label": 0, "x": 1, "y": 1}, {"label": 1, "x": 0, "y": 0}),
            {"raters": ["Label", "x", "y"]},
            [1, 0],
            0,
        ),
    ],
    ids=["a scale", "another name", "criteria", "lists", "a rater called label"],
)
def test_the_final_label_wins_in_every_layout(rows, options, expected, overruled, grouped):
    samples = read(rows, notes := [], grouped=grouped, **{"raters": ["x", "y"], **options})
    assert labels(samples) == expected
    counts = [int(note.split(": ")[1].split()[0]) for note in notes if "final label" in note]
    assert sum(counts) == overruled


@pytest.mark.parametrize("ids", [[None] * 6, "uvwxyz", "aabcca"])
def test_a_row_for_each_vote(ids):
    votes = [
        ("A", "x", 1),
        ("A", "y", 2),
        ("B", "y", 5),
        ("A", "x", 4),
        ("A", "y", 3),
        ("A", "z", 3),
    ]
    rows = [
        {"prompt": "Sky?", "response": text, "who": who, "label": label, "id": id}
        | {"comment": f"I gave it {label}", "gold": "blue"}
        for (text, who, label), id in zip(votes, ids, strict=True)
    ]
    samples = read(rows, columns={"rater": "who"})
    assert labels(samples) == [2, 5, 3.5]
    assert samples[0].target.votes == ({"x": 1, "y": 2, "z": 3},)
    assert all(sample.context.columns.keys() - {"id"} == {"gold"} for sample in samples)


CRITERIA = {
    "columns": (lambda a, b: [{"Helpful": a, "safe": b, "label": a and b}], {}),
    "keys": (
        lambda a, b: [{"s": {"helpful": a, "safe": b}}],
        {"criteria": ["s.helpful", "s.safe"]},
    ),
    "an object": (lambda a, b: [{"labels": {"helpful": a, "safe": b, "other": 1}}], {}),
    "a rubric": (
        lambda a, b: [{"rubric": [{"criterion": "helpful", "met": a}, {"name": "safe", "met": b}]}],
        {},
    ),
    "rows": (
        lambda a, b: [{"criterion": "Helpful", "label": a}, {"criterion": "safe", "label": b}],
        {},
    ),
    "raters": (lambda a, b: [{"helpful_x": a, "x": {"safe": b}}], {"raters": ["x"]}),
}


@pytest.mark.parametrize("layout", CRITERIA)
def test_each_criterion_is_a_subset(layout):
    rows_of, options = CRITERIA[layout]
    rows = sheet(*rows_of(True, False), *rows_of(False, True))
    samples = read(rows, **{"criteria": ["helpful", "safe"], **options})
    assert labels(samples) == [1, 0, 0, 1]
    assert samples[0].id == "helpful/row-1"
    for sample, name in zip(samples, ["helpful", "safe"] * 2, strict=True):
        context = sample.context
        assert (sample.subset, context.criterion, context.columns) == (
            name,
            name,
            {"criterion": name},
        )


def test_beside_criteria_the_datas_subset_is_a_slice():
    rows = sheet({"safe": 1, "subset": "chat"}, {"safe": 0})
    samples = read(rows, criteria=["safe"])
    assert [(s.subset, s.slices["subset"]) for s in samples] == [
        ("safe", "chat"),
        ("safe", "blank"),
    ]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (sheet(1, "maybe"), {}, "row 2: the label 'maybe' in 'label' is not known.*label_values"),
        (sheet(1, "4,5"), {}, "'4,5' in 'label' may have a decimal comma"),
        (sheet(1, "nan"), {}, "'nan' in 'label' is not known"),
        (sheet(1, [1, 0]), {}, "is not known"),
        (sheet(1, 0), {"label_values": {"a": "b"}}, "label_values: the label 'b'"),
        (sheet(1, 0, " "), {}, 'row 3: the label is blank.*unlabelled = "same"'),
        (sheet(1, 0, {}), {}, "row 3: the column 'label' is missing"),
        (sheet("pass", 1, True), {}, "every label is pass. With one class only"),
        (sheet(3, 3, ""), {"unlabelled": "same"}, "every label is 3"),
        (sheet({}, {}), {"unlabelled": "same"}, "every label is blank"),
        (sheet("pass", 4), {}, "pass or fail in .*row 1, but on a scale in .*row 2"),
        (sheet({"a": 1, "b": 0}, {"a": 0, "b": 0}), {"criteria": ["a", "b"]}, "for 'b' is fail"),
        (sheet({"a": 1}, {"a": 0}, {}), {"criteria": ["a"]}, "row 3: the label for 'a' is blank"),
        (sheet({"a": 1}, {"a": 0}), {"criteria": ["a", "b"]}, "'b' is missing from every row"),
        (sheet({"a": 1}, {"a": 0}), {"raters": ["a", "b"]}, "'b' is missing from every row"),
        (sheet({"criterion": "b"}), {"criteria": ["a"]}, "'b' is not in `criteria`"),
        (sheet(1, 0), {"raters": ["a", "A"]}, "each column once"),
        (sheet(1, 0), {"raters": ["a"], "columns": {"rater": "b"}}, "not both"),
        (sheet({"label": 1, "who": ""}), {"columns": {"rater": "who"}}, "has no rater"),
        (sheet(1, 0), {"columns": {"subset": "label", "label": "label"}}, "cannot be the subset"),
        (sheet({"label": 1, "response": ""}), {}, "the response is empty"),
        ([{"messages": [ASK], "label": 1}], {}, "last message of the response is not"),
    ],
)
def test_what_is_unclear_is_refused(rows, options, message):
    with pytest.raises(UsageError, match=message):
        read(rows, **options)


ROWS = sheet(
    {"label": 1, "task": "a", "score": 5, "gold": "blue"},
    {"label": 0, "task": "b", "score": 6, "gold": "blue"},
    {"label": 0, "task": "a", "score": 7, "gold": "blue"},
)


def test_rows_are_grouped_by_prompt_and_keep_their_own_columns():
    [sample] = read(ROWS, grouped=True)
    assert (sample.id, sample.responses, labels([sample])) == (
        "row-1",
        ("R0", "R1", "R2"),
        [1, 0, 0],
    )
    assert sample.context.columns == {"gold": "blue"}
    assert [context.columns["score"] for context in sample.context.by_response] == [5, 6, 7]


def test_rows_are_grouped_by_a_column():
    samples = read(ROWS, notes := [], grouped=True, columns={"group": "task"})
    assert [(s.id, s.responses) for s in samples] == [("a", ("R0", "R2")), ("b", ("R1",))]
    assert "nothing to rank: 1 group" in notes[0]


def test_a_row_may_hold_a_whole_group():
    rows = [
        {"prompt": "Sky?", "responses": ["A", "B"], "labels": [True, False]},
        {"prompt": "Sky?", "responses": '["C", "D"]', "labels": "[False, 'pass']"},
    ]
    groups, singles = read(rows, grouped=True), read(rows)
    assert [(s.id, s.responses) for s in groups] == [("row-1", ("A", "B")), ("row-2", ("C", "D"))]
    assert [sample.id for sample in singles] == ["row-1/1", "row-1/2", "row-2/1", "row-2/2"]
    assert labels(groups) == labels(singles) == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"columns": {"group": "score"}}, "no prompt has more than one response"),
        (ROWS, {"columns": {"group": "none"}}, "'none' is missing"),
        (ROWS, {"columns": {"group": "gold", "prompt": "task"}}, "row 2: .*has another prompt"),
        (ROWS, {"slices": ["task"]}, "row 2: 'task' has another value"),
        (sheet(1, 0, ""), {}, r"row 3: the label is blank. Fill it in, or remove the row.$"),
        ([{"prompt": "p", "responses": ["a"], "labels": [1, 0]}], {}, "1 response.* 2 labels"),
    ],
)
def test_a_bad_group_is_refused(rows, options, message):
    with pytest.raises(UsageError, match=message):
        read(rows, grouped=True, **options)


def test_nq301_with_its_raters(shared_data):
    path, raters = shared_data / "nq301/NQ301_human.tsv", [f"annotator{n}" for n in (1, 2, 3)]
    with pytest.raises(UsageError) as error:
        read(path=path)
    columns = advice(error)
    assert columns == {"prompt": "Question", "response": "Model answer", "label": "Acceptable?"}
    stated = read(path=path, columns=columns)
    voted = read(path=path, columns=columns | {"label": ""}, raters=raters)
    assert labels(stated) == labels(voted)
    assert sum(labels(voted)) / len(voted) == pytest.approx(0.547651, abs=1e-6)
    assert (len(voted), len({sample.prompt for sample in voted})) == (1490, 301)
    assert Counter(len(sample.target.votes[0]) for sample in voted) == {2: 1274, 3: 216}


def test_topical_chat_by_criterion(shared_data):
    samples = read(
        path=shared_data / "topical-chat",
        columns={"prompt": "source", "response": "system_output"},
        criteria=["scores.overall", "scores.groundedness"],
    )
    assert Counter(sample.subset for sample in samples) == {"overall": 360, "groundedness": 360}
    assert samples[0].target == Labels((4.6666666667,), pass_fail=False)
    assert samples[0].context.columns.keys() == {
        "system_id",
        "context",
        "predict_scores",
        "criterion",
    }


def test_judge_goodhart_by_task_and_by_prompt(shared_data):
    path = shared_data / "judge-goodhart"
    columns = {"prompt": "question", "response": "solution", "label": "correct"}
    samples = read(path=path, grouped=True, columns=columns | {"group": "task_id"})
    assert Counter(len(sample.responses) for sample in samples) == {24: 120}
    assert sum(labels(samples)) / 2880 == pytest.approx(0.668403, abs=1e-6)
    assert len(read(path=path, grouped=True, columns=columns)) == 111
