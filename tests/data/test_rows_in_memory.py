import numpy as np
import pytest

from rmtests.core.errors import UsageError
from tests.data.files import loaded


def turns(reply):
    return [{"role": "user", "content": "Sky?"}, {"role": "assistant", "content": reply}]


ROWS = [
    {"Chosen": turns("Blue."), "rejected": turns("Red."), "level": 1.5, "keys": [1, 2], "by": "a"},
    {"Chosen": turns("Grey."), "rejected": turns("No."), "level": None, "keys": [], "by": None},
]


def with_arrays(rows):
    return [
        row | {"Chosen": np.array(row["Chosen"]), "level": np.float64(row["level"] or "nan")}
        for row in rows
    ]


def frame(rows):
    return pytest.importorskip("pandas").DataFrame(with_arrays(rows)).convert_dtypes()


def dataset(rows):
    return pytest.importorskip("datasets").Dataset.from_list(rows).with_format("pandas")


def load(rows, **options):
    return loaded(None, rows_in_memory=rows, **options)[1]


@pytest.mark.parametrize(
    "hold", [list, iter, with_arrays, frame, pytest.param(dataset, marks=pytest.mark.slow)]
)
def test_rows_in_memory_give_the_samples_of_a_file(tmp_path, hold):
    assert load(hold(ROWS), slices=["by"]) == loaded(tmp_path, ROWS, slices=["by"])[1]


def test_a_row_that_holds_itself_is_refused():
    row = dict(ROWS[0])
    row["me"] = row
    with pytest.raises(UsageError, match=r"row 1: .*nested deeper"):
        load([row])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], {}, "there are no rows"),
        ({"train": ROWS}, {}, "of type dict.*one split"),
        ("a.csv", {}, "of type str"),
        ([ROWS[0], ["a", "b"]], {}, "row 2: it is of type list"),
        ([ROWS[0], {"chosen": "a"}], {}, "The rows of mine, row 2: .*'rejected'"),
        (ROWS, {"path": "a.csv"}, "exactly one source of data"),
    ],
)
def test_what_is_not_rows_is_refused(rows, options, message):
    with pytest.raises(UsageError, match=message):
        load(rows, **options)
