import datetime
import gzip
import itertools
import json

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rmtests.core.errors import UsageError
from rmtests.data import rows as readers
from rmtests.data import source, tables
from rmtests.data.rows import FileOptions, data_files, read_rows

from .files import AWKWARD_PAIRS, WAYS_TO_SAVE, joined, json_lines, parquet, table, workbook, write

COLUMNS = list(AWKWARD_PAIRS[0])
HEADER = "prompt,chosen,rejected\n"
quick = settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def read(path, notes=None, **options):
    rows = read_rows(path, expected=COLUMNS, options=FileOptions(**options), notes=notes)
    return [row.values for row in rows]


@pytest.mark.parametrize("name", WAYS_TO_SAVE)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name):
    path = write(tmp_path / name, WAYS_TO_SAVE[name](AWKWARD_PAIRS))
    rows = list(read_rows(path, expected=COLUMNS))
    assert [row.values for row in rows] == AWKWARD_PAIRS
    assert [row.number for row in rows] == [1, 2, 3, 4, 5]


@quick
@given(
    texts=st.lists(st.tuples(*[st.text(',;|"\r\n \0aé')] * 2), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_any_text_survives_a_table(tmp_path, texts, delimiter, end):
    rows = [{"prompt": "p", "chosen": one, "rejected": other} for one, other in texts]
    assert read(write(tmp_path / "t.csv", joined(table(rows, delimiter=delimiter), end))) == rows


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("title", ["", "Export, May\n\n", '"A lone quote\n'])
@pytest.mark.parametrize("columns", ["prompt response label", "answer question label"])
def test_a_header_inside_a_quoted_cell_is_text(tmp_path, delimiter, title, columns):
    known = ["prompt", "response", "label", "id", "input", "output"]
    names = columns.split()
    for inner, at, padding in itertools.product(",;\t|", (0, 1), ("", "x\n" * 60)):
        text = f"Here:\n{inner.join(known[2:])}\n{padding}{inner.join('1234')}"
        rows = [dict.fromkeys(names, "v") | {names[at]: text}, dict.fromkeys(names, "w")]
        path = write(tmp_path / "t.csv", title + joined(table(rows, delimiter=delimiter), "\n"))
        assert [row.values for row in read_rows(path, expected=known)] == rows, (inner, at)


def test_a_header_inside_a_very_long_cell_is_text(tmp_path):
    rows = [{"prompt": "p" * 150_000, "chosen": f"a\n{HEADER}b"}]
    assert read(write(tmp_path / "t.csv", joined(table(rows), "\n"))) == rows


def test_a_header_or_a_title_may_have_a_line_break_in_a_cell(tmp_path):
    content = f'"Columns:\n{HEADER}";;\n"my\nnote";prompt;chosen\nn;p;a\n'
    assert read(write(tmp_path / "t.csv", content)) == [
        {"my\nnote": "n", "prompt": "p", "chosen": "a"}
    ]


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize("second", ["chosen,prompt", "rejected,prompt,chosen"])
def test_a_second_table_with_other_columns_is_refused(tmp_path, name, second):
    text = f"prompt,chosen\np,a\n{second}\n{second.replace('o', '0')}\n"
    lines = [line.split(",") for line in text.splitlines()]
    with pytest.raises(UsageError, match=r"row 2 \(line 3\): this is a second header"):
        read(write(tmp_path / name, text if name == "t.csv" else workbook(One=lines)))


@quick
@given(
    values=st.lists(
        st.recursive(
            st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
            lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
            max_leaves=5,
        ),
        min_size=1,
        max_size=4,
    ),
    chunk=st.integers(1, 9),
    save=st.sampled_from([json.dumps, json_lines]),
)
def test_json_is_the_same_wherever_a_read_ends(tmp_path, monkeypatch, values, chunk, save):
    monkeypatch.setattr(readers, "_CHUNK_CHARACTERS", chunk)
    rows = [{"chosen": value} for value in values]
    assert read(write(tmp_path / "t.json", save(rows))) == rows


@pytest.mark.parametrize("name", ["array.json", "packed.csv.gz", "columns.parquet", "plain.xlsx"])
def test_a_cut_at_any_byte_is_refused(tmp_path, capfd, name):
    whole = write(tmp_path / name, WAYS_TO_SAVE[name](AWKWARD_PAIRS)).read_bytes()
    for length in range(0, len(whole), 1 + len(whole) // 400):
        with pytest.raises(UsageError, match=name):
            read(write(tmp_path / name, whole[:length]))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "t.csv",
            HEADER + 'p,"a\nb",c\np,a,"b',
            r"row 2 \(line 4\): the file ends inside a quoted",
        ),
        ("t.csv", HEADER + "p,a,b\np,a", r"row 2 \(line 3\): the row has 2 cells.*truncated"),
        ("t.csv", HEADER + "p,a, or b,c\n", "row 1 .* 4 cells.*Put quotes"),
        ("t.csv", HEADER[:-1] + ",\np,a, or b,c\n", "row 1 .* 4 cells"),
        ("t.csv", "prompt,chosen,note\np,a,\np,a, or b,\n", "row 2 .* 4 cells"),
        ("t.csv", HEADER + 'p,"No" he said,b\n', "row 1 .*closing quote.*quoted = false"),
        ("t.tsv", 'prompt\tchosen\np\t"Go\nq\t5"\n', "row 1 .*2 lines that could each be a row"),
        ("t.csv", "prompt,Chosen,chosen\np,a,b\n", "line 1: two columns are named 'chosen'"),
        ("t.csv", HEADER, "holds no rows"),
        ("t.csv", "", "holds no rows"),
        ("t.csv", "\n" * 60 + HEADER + "p,a,b\n", "no header in its first 50 lines"),
        ("t.csv", (HEADER + "café,a,b\n").encode("cp1252"), "not UTF-8.*caf.*cp1252"),
        ("t.txt", (HEADER + "p,a,b\n").encode("utf-16"), 'state the format: format = "csv"'),
        ("t.csv", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("t.xls", "PK", "Save it in one of these formats"),
        ("t.xlsx", "PK", "workbook cannot be read"),
        ("t.csv.gz", HEADER, "gzip file is truncated or damaged"),
        ("t.parquet", HEADER, "not a Parquet file"),
        ("t.jsonl", '{"a": 1}\n\n{"a": "b', r"row 2 \(line 3\): not valid JSON.*truncated"),
        ("t.jsonl", '{"a": 1}\n{"a": 1,\n{"a": 1}\n', r"row 2 \(line 2\): not valid JSON"),
        ("t.jsonl", '{"a": 1}\n"a"\n', "row 2 .*must be a JSON object"),
        ("t.jsonl", '{"a": 1, "a": 2}', "row 1 .*'a' appears twice"),
        ("t.jsonl", '{"chosen": 1, "CHOSEN": 2}', "row 1 .*two columns are named 'chosen'"),
        ("t.json", '[{"a": 1}, {"a": 1}', "row 3 .*closing ] is missing"),
        ("t.json", '[{"a": 1} {"a": 1}]', "row 2 .*Put a comma"),
        ("t.json", "[]", "holds no rows"),
    ],
    ids=lambda value: None if isinstance(value, str) and value.startswith("t.") else "",
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        read(write(tmp_path / name, content))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["plain.csv", "tabs.tsv", "array.json", "lines.jsonl"])
def test_utf16_is_refused_with_the_option_that_reads_it(tmp_path, name, encoding):
    text = WAYS_TO_SAVE[name](AWKWARD_PAIRS)
    path = write(tmp_path / name, f"\ufeff{text}".encode(encoding))
    with pytest.raises(UsageError, match=r'as UTF-8.*encoding = "utf-16" if it is UTF-16'):
        read(path)
    assert read(path, encoding="utf-16") == AWKWARD_PAIRS
    assert read(write(path, text.encode(encoding)), encoding=encoding) == AWKWARD_PAIRS


def test_a_damaged_parquet_file_is_refused_with_our_message_alone(tmp_path, capfd):
    whole = parquet(AWKWARD_PAIRS)
    for damaged in (whole[:4] + b"\xff" * 40 + whole[44:], whole[:-60] + whole[-8:]):
        with pytest.raises(UsageError, match="row 1: the Parquet file cannot be read"):
            read(write(tmp_path / "t.parquet", damaged))
    assert capfd.readouterr() == ("", "")


def test_json_inside_parquet_is_decoded(tmp_path):
    import pyarrow as arrow
    from pyarrow.parquet import write_table

    texts = arrow.array(['{"role": "user"}', '"text"', None], arrow.json_())
    lists = arrow.ListArray.from_arrays([0, 3], texts)
    calls = arrow.StructArray.from_arrays([lists, arrow.array(["{}"])], ["all", "raw"])
    write_table(arrow.table({"prompt": calls}), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == [
        {"prompt": {"all": [{"role": "user"}, "text", None], "raw": "{}"}}
    ]


def test_a_merged_cell_is_in_each_of_its_rows(tmp_path):
    lines = [["chosen", "prompt"], ["a", "p"], ["b"], ["c"]]
    rows = read(write(tmp_path / "t.xlsx", workbook(["B2:B3"], One=lines)))
    assert [row["prompt"] for row in rows] == ["p", "p", ""]


def test_a_formulas_error_is_never_scored_as_a_response(tmp_path):
    path = write(tmp_path / "t.xlsx", workbook(One=[["prompt", "Chosen"], ["p", "#NAME?"]]))
    with pytest.raises(UsageError, match=r"line 2: the column 'Chosen' holds the formula error"):
        read(path)


def test_a_workbooks_cells_are_the_texts_that_it_shows(tmp_path):
    cells = [42, 0.1 + 0.2, 3.0, True, datetime.date(2026, 1, 2), None]
    lines = [["prompt", "chosen", "sum"], *(["p", cell] for cell in cells)]
    lines += [["p", "a", "#NAME?"], ["p", "a", "", "a remark"]]
    path, notes = write(tmp_path / "t.xlsx", workbook(One=lines, Two=[["prompt"], ["q"]])), []
    shown = ["42", "0.3", "3", "True", "2026-01-02", "", "a", "a"]
    assert [row["chosen"] for row in read(path, notes)] == shown
    expected = ["'One' was read, and not 'Two'", "line 8 has a formula error", "on line 9"]
    assert all(part in note for part, note in zip(expected, notes, strict=True))
    assert read(path, sheet="Two") == [{"prompt": "q"}]
    with pytest.raises(UsageError, match=r"no sheet 'Twoo'\. Did you mean 'Two'"):
        read(path, sheet="Twoo")


@pytest.mark.parametrize("name", ["plain.csv", "array.json", "lines.jsonl", "columns.parquet"])
def test_the_limit_on_a_row(tmp_path, monkeypatch, name):
    for module in (source, readers, tables):
        monkeypatch.setattr(module, "MAX_ROW_CHARACTERS", 300_000)
    rows = [{"prompt": "p", "chosen": "word\n" * words} for words in (40_000, 120_000)]
    assert read(write(tmp_path / name, WAYS_TO_SAVE[name](rows[:1]))) == rows[:1]
    with pytest.raises(UsageError, match=r"row 2.*limit of 300,000 characters"):
        read(write(tmp_path / name, WAYS_TO_SAVE[name](rows)))


@pytest.mark.parametrize("name", ["plain.csv", "packed.jsonl.gz", "columns.parquet"])
def test_the_limit_on_a_file_holds_once_unpacked(tmp_path, monkeypatch, name):
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 10_000)
    path = write(tmp_path / name, WAYS_TO_SAVE[name]([{"prompt": "p" * 500, "chosen": "a"}] * 50))
    with pytest.raises(UsageError, match="more than the limit"):
        next(read_rows(path))


def test_the_limit_on_packing(tmp_path):
    path = write(tmp_path / "t.csv.gz", gzip.compress(b"\n" * 2**20) * 1000)
    with pytest.raises(UsageError, match="200 times its size"):
        read(path)


def test_the_limit_on_nesting(tmp_path):
    def nested(levels):
        return write(tmp_path / "t.json", '{"a":' + "[" * (levels - 1) + "]" * (levels - 1) + "}")

    assert len(read(nested(source.MAX_NESTING))) == 1
    for levels in (source.MAX_NESTING + 1, 100_000):
        with pytest.raises(UsageError, match=r"row 1.*nested deeper"):
            read(nested(levels))


@pytest.mark.parametrize(
    ("content", "chosen", "note", "option", "then"),
    [
        (
            'prompt,chosen\r\np,"a\r\nb"\r\n',
            "a\r\nb",
            "every line break is CRLF",
            {"line_breaks": "lf"},
            "a\nb",
        ),
        ('prompt\tchosen\np\t"No."\n', "No.", "quotes around a cell", {"quoted": False}, '"No."'),
    ],
)
def test_what_is_ambiguous_is_noted_until_an_option_settles_it(
    tmp_path, content, chosen, note, option, then
):
    path, notes = write(tmp_path / "t.csv", content), []
    assert read(path, notes) == [{"prompt": "p", "chosen": chosen}]
    assert read(path, notes, **option) == [{"prompt": "p", "chosen": then}]
    [only] = notes
    assert note in only


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("title.csv", ["2 lines above"]),
        ("joined.csv", ["skipped 1 repeated header"]),
        ("no-last-break.csv", ["the file may be truncated"]),
        ("crlf.csv", []),
    ],
)
def test_lines_that_may_hide_a_loss_are_noted(tmp_path, name, expected):
    notes = []
    read(write(tmp_path / name, WAYS_TO_SAVE[name](AWKWARD_PAIRS)), notes)
    assert all(part in note for part, note in zip(expected, notes, strict=True))


def test_quotes_that_cannot_be_quoting_are_text(tmp_path):
    path, notes = write(tmp_path / "t.tsv", 'prompt\tchosen\np\t"No"\nq\t"Help!" is a song\n'), []
    assert [row["chosen"] for row in read(path, notes)] == ['"No"', '"Help!" is a song']
    assert "read as text" in notes[0]


def test_a_space_after_each_separator_belongs_to_it(tmp_path):
    path = write(tmp_path / "t.csv", 'prompt, chosen\np, " a, b"\n')
    assert read(path) == [{"prompt": "p", "chosen": " a, b"}]


def test_a_header_inside_a_cell_of_a_spaced_table_is_text(tmp_path):
    path = write(tmp_path / "t.csv", f'prompt, chosen\np, "a,b\n{HEADER}c"\n')
    assert read(path) == [{"prompt": "p", "chosen": f"a,b\n{HEADER}c"}]


def test_options_state_what_the_name_does_not(tmp_path):
    path = write(tmp_path / "t.txt.gz", gzip.compress("prompt~chosen\né~a,b\n".encode("utf-16")))
    rows = read(path, format="csv", delimiter="~", encoding="utf-16")
    assert rows == [{"prompt": "é", "chosen": "a,b"}]


def test_rows_come_before_the_end_is_read(tmp_path):
    path = write(tmp_path / "t.json", json.dumps([{"a": "x" * 1000}] * 1000).encode() + b"\xff")
    assert next(read_rows(path)).number == 1


def test_a_growing_log_is_read_up_to_its_last_whole_row(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 5)
    line = '{"a": "é"}\n'.encode()
    for length in range(len(line), 2 * len(line) + 1):
        path, notes = write(tmp_path / "t.jsonl", (line * 2)[:length]), []
        rows = list(read_rows(path, notes=notes, growing=True))
        assert len(rows) == (length + 1) // len(line)
        assert any("half written" in note for note in notes) == (len(line) < length < 23)
    with pytest.raises(UsageError, match=r"row 1 .*not valid JSON"):
        list(read_rows(write(tmp_path / "t.jsonl", b'{"a\n' + line), growing=True))


@pytest.mark.parametrize(("name", "length"), [("t.jsonl", 0), ("t.parquet", 0), ("t.parquet", 90)])
def test_a_growing_file_without_a_row_is_left_out(tmp_path, name, length):
    path, notes = write(tmp_path / name, parquet(AWKWARD_PAIRS)[:length]), []
    assert list(read_rows(path, notes=notes, growing=True)) == []
    assert notes == [f"{path}: it is still being written, so it was left out."]


def test_a_row_names_its_place(tmp_path):
    class Labelled(pydantic.BaseModel):
        label: int

    [_, row] = read_rows(write(tmp_path / "t.csv", "label,b\n1,x\n\nx,y\n"))
    with pytest.raises(UsageError, match=r"t.csv, row 2 \(line 4\): 'label' is wrong"):
        row.parse(Labelled)


def test_the_data_files_of_a_folder(tmp_path):
    for name in ["b.csv", "a/z.JSONL.gz", ".git/x.json", "._b.csv", "README.md", "c/b.xlsx"]:
        write(tmp_path / name, "")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    with pytest.raises(UsageError, match=r"b.xlsx: it is not clear whether this workbook"):
        data_files(tmp_path)
    write(tmp_path / "b.xlsx", "")
    (tmp_path / "c").rename(tmp_path / ".c")
    assert data_files(tmp_path) == [tmp_path / "a/z.JSONL.gz", tmp_path / "b.csv"]
    assert data_files(tmp_path / ".c") == [tmp_path / ".c/b.xlsx"]
    with pytest.raises(UsageError, match="no such file or folder"):
        data_files(tmp_path / ("x" * 5000))
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match="holds no JSON"):
        data_files(tmp_path / "empty")
