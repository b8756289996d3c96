import json

import pytest

from rmtests.benchmarks.steps import Steps
from rmtests.core.errors import UsageError
from tests.data.files import joined, loaded, table, write

STEPS = ["a\n\nb", "c", "d"]
ROW = {"prompt": "Sum?", "steps": STEPS}


@pytest.mark.parametrize(
    ("row", "options", "label"),
    [
        ({"prompt": "Sum?", "completions": STEPS, "labels": [True, False, True]}, {}, 1),
        ({"prompt": "Sum?", "completions": STEPS, "labels": [1, 1, 1]}, {}, -1),
        ({"problem": "Sum?", "steps": STEPS, "label": 2}, {}, 2),
        (ROW | {"label": -1.0}, {}, -1),
        (ROW | {"label": 0, "labels": [False] * 3}, {}, 0),
        (ROW | {"wrong at": 0}, {"columns": {"label": "Wrong At"}}, 0),
    ],
)
@pytest.mark.parametrize("as_table", [False, True])
def test_each_layout_is_read(tmp_path, row, options, label, as_table):
    if as_table:
        cells = {name: json.dumps(cell) if cell is STEPS else cell for name, cell in row.items()}
        options = options | {"path": write(tmp_path / "a.csv", joined(table([cells])))}
    _, [sample] = loaded(tmp_path, None if as_table else [row], kind=Steps, **options)
    assert (sample.prompt[0].content, list(sample.steps), sample.label) == ("Sum?", STEPS, label)
    assert sample.context.columns == {}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": 3}, "label 3 is out of range.*from 0 to 2"),
        ({"label": -2}, "label -2 is out of range"),
        ({"label": True}, "not a whole number"),
        ({"label": 1.5}, "not a whole number"),
        ({"label": "1.0.0"}, "not a whole number"),
        ({"label": None}, "not a whole number"),
        ({}, "'label' is missing"),
        ({"labels": [True]}, "3 steps and 1 label"),
        ({"labels": [1, -1, 0]}, "label 1 .*out of range"),
        ({"labels": [1, "false", 0]}, "label 1 .*out of range"),
        ({"labels": [1, 1, 1], "label": 1}, "different first errors"),
        ({"label": -1, "steps": []}, "steps are empty or not a list"),
        ({"label": -1, "steps": "['a' 'b']"}, "Write them as JSON"),
        ({"label": -1, "steps": ["a", " "]}, r"step 1 \(from 0\) is empty"),
        ({"label": -1, "prompt": ""}, "prompt is empty"),
    ],
)
def test_a_bad_row_is_refused_with_its_place(tmp_path, changes, message):
    with pytest.raises(UsageError, match=f"data.jsonl, row 2 .*{message}"):
        loaded(tmp_path, [ROW | {"label": 0}, ROW | changes], kind=Steps)


@pytest.mark.parametrize("empty", [None, ""])
def test_labels_count_where_label_is_empty(tmp_path, empty):
    _, [sample] = loaded(tmp_path, [ROW | {"label": empty, "labels": [1, 0, 1]}], kind=Steps)
    assert sample.label == 1


def test_contradictions_and_a_missing_kind_are_noted(tmp_path):
    bench, _ = loaded(tmp_path, [ROW | {"label": 0}, ROW | {"label": 1}], kind=Steps)
    contradiction, _, one_kind = bench.notes
    assert "Contradictory labels: 2 rows" in contradiction
    assert "f1 needs" in one_kind


def test_processbench_is_read_as_it_is(shared_data):
    _, samples = loaded(shared_data, kind=Steps, path="processbench")
    assert len(samples) == 1400
    assert sum(sample.label == -1 for sample in samples) == 193 + 406
