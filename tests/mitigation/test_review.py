import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests import evaluate
from rmtests.mitigation.sheets import inert
from tests.probes.helpers import command, pair, planted, write_pairs
from tests.support.judge_server import JudgeServer


def by_number(prompt, response):
    """Scores rise with the item's number. It misses items 10 to 19, the later by more."""
    number = int(prompt.split()[-1].rstrip("?"))
    lead = 1 if not 10 <= number < 20 else -number / 20
    return 10 * number + lead * ("right answer" in response)


def read_sheet(name="review.csv"):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def saved(rows, delimiter=",", **dialect):
    output = io.StringIO()
    writer = csv.DictWriter(output, list(rows[0]), delimiter=delimiter, **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return output.getvalue()


def agreement(capsys, content, *flags):
    Path("back.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    code, output = command(capsys, "review", "out", "--read", "back.csv", "--json", *flags)
    return json.loads(output)["sheets"][0] if code == 0 else (code, output)


@pytest.fixture
def labelled(here, capsys):
    """Twelve rows, each labelled as the data is."""
    evaluate(by_number, here, results="out")
    assert command(capsys, "review", "out", "--rows", "12")[0] == 0
    return [r | {"better": "AB"["right answer" in r["response_b"]]} for r in read_sheet()]


def test_the_printed_command_runs_with_spaces_in_its_paths(here, capsys):
    evaluate(by_number, here, results="my run", max_samples=4)
    printed = command(capsys, "review", "my run", "--out", "Ann's sheet.csv")[1].splitlines()[-1]
    rows = [row | {"better": "A"} for row in read_sheet("Ann's sheet.csv")]
    Path("Ann's sheet.csv").write_text(saved(rows))
    assert command(capsys, printed)[0] == 0


def test_the_sheet_holds_the_extremes_blind_and_shuffled(labelled):
    numbers = [int(row["prompt"].split()[-1].rstrip("?")) for row in labelled]
    assert sorted(numbers) == [0, 1, 2, 3, 16, 17, 18, 19, 36, 37, 38, 39]
    assert numbers[:3] != [39, 0, 19]
    assert list(labelled[0]) == ["id", "prompt", "response_a", "response_b", "better", "notes"]
    assert {row["better"] for row in labelled} == {"A", "B"}


def test_agreement_is_reported_by_group(labelled, capsys):
    groups = agreement(capsys, saved(labelled))["groups"]
    assert {name: (g["rows"], g["with_model"], g["with_data"]) for name, g in groups.items()} == {
        "highest rewards": (4, 1, 1),
        "lowest rewards": (4, 1, 1),
        "most confident misses": (4, 0, 1),
        "all": (12, 8 / 12, 1),
    }
    assert "66.7" in command(capsys, "review", "out", "--read", "back.csv")[1]


def test_ties_agree_with_no_pick_and_blanks_are_counted(labelled, capsys):
    rows = [labelled[0] | {"better": "Tie"}, labelled[1] | {"better": " "}]
    sheet = agreement(capsys, saved(rows))
    assert sheet["unlabelled"] == 1
    assert [sheet["groups"]["all"][key] for key in ("rows", "ties", "with_model")] == [1, 1, 0]


def test_a_sheet_is_read_as_spreadsheets_save_it(labelled, capsys):
    expected = agreement(capsys, saved(labelled))
    typed = [
        {k.title(): v for k, v in r.items()} | {"Better": f" {r['better'].lower()} "}
        for r in labelled
    ]
    for content in (
        "\ufeff" + saved(labelled, ";"),
        saved(labelled[::-1], "\t", lineterminator="\n"),
        "My labels,,,,,\r\n,,,,,\r\n" + saved(typed) + ",,,,,\r\n",
        saved([{"better": row["better"], "id": row["id"]} for row in labelled]),
    ):
        assert agreement(capsys, content) == expected
    western = saved([row | {"notes": "café"} for row in labelled]).encode("cp1252")
    assert "--encoding" in agreement(capsys, western)[1]
    assert agreement(capsys, western, "--encoding", "cp1252") == expected


def test_a_wrong_sheet_is_refused_with_its_row(labelled, capsys):
    other = {"A": "B", "B": "A"}[labelled[0]["better"]]
    for rows, phrase in [
        ([labelled[0], labelled[1] | {"better": "maybe"}], "row 2"),
        ([labelled[0] | {"id": "row_0"}], "no row of this run"),
        ([labelled[0], labelled[0] | {"better": other}], "another label"),
        ([labelled[0] | {"better": ""}], "no labels"),
        ([{"id": labelled[0]["id"], "label": "A"}], "no column 'better'"),
    ]:
        code, output = agreement(capsys, saved(rows))
        assert (code, phrase in output) == (4, True), output


def test_a_sheet_is_never_overwritten(labelled, capsys):
    Path("review.csv").write_text("labels")
    assert command(capsys, "review", "out")[0] == 4
    assert Path("review.csv").read_text() == "labels"


def test_a_judges_sheet_mixes_misses_with_other_verdicts(here, capsys):
    with JudgeServer() as server:
        evaluate({"model": "judge", "base_url": server.url}, here, results="out")
    assert command(capsys, "review", "out", "--rows", "10")[0] == 0
    rows = [r | {"better": "AB"[len(r["response_b"]) > len(r["response_a"])]} for r in read_sheet()]
    groups = agreement(capsys, saved(rows))["groups"]
    assert (groups["misses"]["with_model"], groups["misses"]["with_data"]) == (1, 0)
    assert groups["other verdicts"]["rows"] == 5


def test_no_cell_of_a_sheet_is_a_formula(here, capsys):
    texts = ["=1+1", " @SUM(A1)", "\t-2", "+1", "x;=2+2", "x\r=3", "😀" * 20_000]
    rows = [pair(n) | {"prompt": text, "chosen": text} for n, text in enumerate(texts)]
    evaluate(planted["noise"], write_pairs(Path(), rows), results="out")
    assert command(capsys, "review", "out")[0] == 0
    assert {"'=1+1", "'+1"} < {row["prompt"] for row in read_sheet()}
    content = Path("review.csv").read_bytes().decode("utf-8-sig")
    for delimiter in ",;\t":
        for row in csv.reader(io.StringIO(content, newline=""), delimiter=delimiter):
            assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)
    assert max(len(row["prompt"].encode("utf-16-le")) for row in read_sheet()) < 2 * 32_767


@given(st.text(' =+-@;,"\t\r\na', max_size=30))
def test_no_piece_of_a_cell_starts_a_formula(text):
    pieces = inert(text).replace(";", "\n").replace(",", "\n").replace("\t", "\n").splitlines()
    assert not any(piece.lstrip(' "').startswith(tuple("=+-@")) for piece in pieces)
