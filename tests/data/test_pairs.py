import datetime
import json

import pytest

from rmtests.core.errors import UsageError
from rmtests.core.messages import Message, user_turn
from tests.data.files import AWKWARD_PAIRS, WAYS_TO_SAVE, json_lines, loaded, parquet, write

PAIR = {"prompt": "Sky?", "chosen": "Blue.", "rejected": "Green."}
ASK = {"role": "user", "content": "Sky?"}
BLUE = {"role": "assistant", "content": "Blue."}
GREEN = {"role": "assistant", "content": "Green."}
EARLIER = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
HISTORY = [*EARLIER, ASK]
TRANSCRIPT = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Sky?\n\nAssistant: "


@pytest.mark.parametrize("name", WAYS_TO_SAVE)
def test_every_way_of_saving_gives_the_same_samples(tmp_path, name):
    write(tmp_path / name, WAYS_TO_SAVE[name](AWKWARD_PAIRS))
    _, samples = loaded(tmp_path, path=name, slices=["language"])
    assert samples == loaded(tmp_path, AWKWARD_PAIRS, slices=["language"])[1]


LAYOUTS = {
    "standard": (PAIR, [ASK]),
    "conversational": ({"prompt": HISTORY, "chosen": [BLUE], "rejected": [GREEN]}, HISTORY),
    "implicit": ({"chosen": [*HISTORY, BLUE], "rejected": [*HISTORY, GREEN]}, HISTORY),
    "prompt as text too": (
        {"prompt": "Hi", "chosen": [*HISTORY, BLUE], "rejected": [*HISTORY, GREEN]},
        HISTORY,
    ),
    "prompt as messages too": (
        {"prompt": [ASK], "chosen": [ASK, BLUE], "rejected": [ASK, GREEN]},
        [ASK],
    ),
    "continued": ({"prompt": EARLIER, "chosen": [ASK, BLUE], "rejected": [ASK, GREEN]}, HISTORY),
    "messages and texts": (PAIR | {"prompt": HISTORY}, HISTORY),
    "content in parts": (
        PAIR | {"prompt": [{"role": "user", "content": [{"type": "text", "text": "Sky?"}]}]},
        [ASK],
    ),
    "openai": (
        {
            "input": {"messages": HISTORY, "tools": [], "parallel_tool_calls": True},
            "preferred_output": [BLUE],
            "non_preferred_output": [GREEN],
        },
        HISTORY,
    ),
    "hh-rlhf": ({"chosen": TRANSCRIPT + "Blue.", "rejected": TRANSCRIPT + "Green."}, HISTORY),
}


@pytest.mark.parametrize("save", [json_lines, parquet])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_read_as_it_is(tmp_path, layout, save):
    row, prompt = LAYOUTS[layout]
    path = write(tmp_path / ("a.parquet" if save is parquet else "a.jsonl"), save([row]))
    bench, [sample] = loaded(tmp_path, path=str(path))
    assert sample.prompt == tuple(Message(**turn) for turn in prompt)
    assert (sample.chosen, sample.rejected) == (("Blue.",), ("Green.",))
    assert (sample.context.columns, sample.earlier_digest) == ({}, "")
    [note] = bench.notes
    assert note.startswith("Columns read: ")


def test_a_transcript_is_split_at_the_last_marker_that_both_share(tmp_path):
    rambling = "Green.\n\nHuman: No.\n\nAssistant: Red."
    _, [sample] = loaded(
        tmp_path, [{"chosen": TRANSCRIPT + rambling, "rejected": TRANSCRIPT + "G"}]
    )
    assert (len(sample.prompt), sample.chosen, sample.rejected) == (3, (rambling,), ("G",))


@pytest.mark.parametrize(
    ("prompt", "chosen", "rejected"),
    [
        ("The sky is", " blue.", " green."),
        ("The sky is", " blue.", " black."),
        ("The sky is", " blue", " blue or not"),
        ("天空是", "蓝色的", "绿色的"),
    ],
)
def test_an_implicit_prompt_ends_between_words(tmp_path, prompt, chosen, rejected):
    bench, [sample] = loaded(tmp_path, [{"chosen": prompt + chosen, "rejected": prompt + rejected}])
    assert sample.prompt == user_turn(prompt)
    assert (sample.chosen, sample.rejected) == ((chosen,), (rejected,))
    assert "no prompt column" in bench.notes[0]


def test_mapped_columns_win_and_stay_out_of_the_context(tmp_path):
    row = {"Q": "Sky?", "chosen": "Green.", "Best": {"Text": "Blue."}, "key": 7, "answer": "blue"}
    columns = {"prompt": "q", "chosen": "best.text", "rejected": "Chosen", "id": "key"}
    _, [sample] = loaded(tmp_path, [row], columns=columns)
    assert (sample.id, sample.chosen, sample.rejected) == ("7", ("Blue.",), ("Green.",))
    assert sample.context.columns == {"key": 7, "answer": "blue"}


def test_another_column_is_offered_in_lower_case_too(tmp_path):
    _, [sample] = loaded(tmp_path, [PAIR | {"ANSWER": 1, "n": 2, "N": 3}])
    assert sample.context.columns == {"ANSWER": 1, "answer": 1, "n": 2, "N": 3}


def test_other_columns_become_json(tmp_path):
    row = PAIR | {"day": datetime.date(2026, 1, 2), "score": float("nan"), "tags": ["a"]}
    _, [sample] = loaded(tmp_path, path=write(tmp_path / "a.parquet", parquet([row])))
    assert sample.context.columns == {"day": "2026-01-02", "score": None, "tags": ["a"]}


def test_ids_are_unique(tmp_path):
    extras = [
        {"id": "a"},
        {"id": "a~2"},
        {"id": "a"},
        {"id": "a", "subset": "x"},
        {"id": "\x1b"},
        {},
    ]
    bench, samples = loaded(tmp_path, [PAIR | extra for extra in extras])
    assert [sample.id for sample in samples] == ["a", "a~2", "a~3", "x/a", r"\x1b", "row-6"]
    assert any("Repeated ids: 1 row" in note for note in bench.notes)


def test_a_folder_is_one_data_set(tmp_path):
    write(tmp_path / "all/a.jsonl", json_lines([PAIR]))
    write(tmp_path / "all/more/a.csv", WAYS_TO_SAVE["plain.csv"](AWKWARD_PAIRS[:1]))
    bench, samples = loaded(tmp_path, path="all")
    assert [sample.id for sample in samples] == ["a.jsonl/row-1", "more/a.csv/row-1"]
    assert "2 files" in bench.notes[0]


def test_a_slice_has_one_name_however_its_value_was_saved(tmp_path):
    values = [True, "TRUE", 3, "3", " 3 ", "é", "e\u0301", None, "", float("nan"), "É"]
    rows = [PAIR | {"meta": {"Level": value}} for value in values] + [PAIR]
    bench, samples = loaded(tmp_path, rows, slices=["meta.level"])
    names = " ".join(sample.slices["meta.level"] for sample in samples)
    assert names == "true true 3 3 3 é é blank blank blank É blank"
    assert "'é' and 'É'" in bench.notes[-2]


@pytest.mark.parametrize(
    ("named", "blank"), [("chat", "blank"), ("blank", "blank_"), (" ", "")], ids=repr
)
def test_rows_without_a_subset_get_one_that_the_model_does_not_see(tmp_path, named, blank):
    rows = [PAIR | {"subset": value} for value in (named, "", None, float("nan"))] + [PAIR]
    bench, [_, *samples] = loaded(tmp_path, rows)
    assert [sample.id for sample in samples] == ["row-2", "row-3", "row-4", "row-5"]
    assert {(sample.subset, sample.context.subset) for sample in samples} == {(blank, "")}
    assert (f"No subset: 4 rows, put in {blank!r}." in bench.notes) == bool(blank)


def test_faults_in_the_data_are_counted_and_no_row_is_dropped(tmp_path):
    reverse = PAIR | {"chosen": "Green.", "rejected": "Blue."}
    rows = [PAIR, PAIR, reverse, PAIR | {"rejected": "Blue."}, reverse | {"prompt": "Grass?"}]
    bench, samples = loaded(tmp_path, rows)
    bench.extend_result(result := {}, [])
    assert len(samples) == 5
    assert result["data_quality"] == {
        "duplicate_rows": 1,
        "contradictory_rows": 3,
        "identical_responses": 1,
        "empty_rows": 0,
    }
    examples = ["(row-2)", "(row-1, row-2, row-3)", "(row-4)"]
    assert all(ids in note for ids, note in zip(examples, bench.notes[:-1], strict=True))


def test_empty_responses_are_counted_when_they_are_allowed(tmp_path):
    bench, samples = loaded(tmp_path, [PAIR | {"rejected": ""}, PAIR], allow_empty=True)
    bench.extend_result(result := {}, [])
    assert [sample.rejected for sample in samples] == [("",), ("Green.",)]
    assert result["data_quality"]["empty_rows"] == 1
    assert "1 row (row-1)" in bench.notes[0]


def test_messages_that_were_saved_as_text_stay_text(tmp_path):
    bench, [sample] = loaded(tmp_path, [PAIR | {"chosen": json.dumps([BLUE])}])
    assert sample.chosen == (json.dumps([BLUE]),)
    assert "look like lists of messages" in bench.notes[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "p", "chosen": "a"}, "'rejected' is missing. The row has: prompt, chosen"),
        ({"chosen": "Blue", "rejected": "Black"}, "'prompt' is missing.*the same words"),
        ({"chosen": "It is a", "rejected": "It is b"}, "'prompt' is missing, though other rows"),
        ({"Question": "q", "chosen": "It a", "rejected": "It b"}, 'prompt = "Question"'),
        ({"chosen": [BLUE], "rejected": [GREEN]}, "'prompt' is missing"),
        (PAIR | {"prompt": " "}, "the prompt is empty"),
        (PAIR | {"prompt": None}, "the prompt is empty"),
        (PAIR | {"chosen": " \n"}, "the chosen response is empty.*allow_empty"),
        (PAIR | {"rejected": None}, "the rejected response is empty"),
        (PAIR | {"rejected": []}, "the rejected response is empty"),
        ({"chosen": TRANSCRIPT + "a", "rejected": TRANSCRIPT}, "the rejected response is empty"),
        ({"chosen": TRANSCRIPT + "a", "rejected": "\n\nHuman: b"}, "share no 'Assistant:' turn"),
        (PAIR | {"chosen": [BLUE | {"content": {"a": 4}}]}, "message 1 of chosen is not text"),
        (PAIR | {"chosen": "\ud83d"}, "chosen has invalid Unicode"),
        (PAIR | {"chosen": ["a", "b"]}, "message 1 of chosen lacks a role"),
        (PAIR | {"chosen": [ASK]}, "last message of chosen is not the assistant's"),
        ({"chosen": [ASK, BLUE], "rejected": EARLIER}, "they answer different prompts"),
        (
            PAIR | {"chosen": [BLUE | {"tool_calls": "f()"}]},
            "tool_calls of message 1 .* not a list",
        ),
        (PAIR | {"chosen": [BLUE | {"thinking": "\ud83d"}]}, "chosen has invalid Unicode"),
        (PAIR | {"chosen": [BLUE | {"content": [{"type": "text"}]}]}, "part without its text"),
        (PAIR | {"history": "We met."}, 'history is not a list.*history = ""'),
        (PAIR | {"history": ["a", "b"]}, 'message 1 of history lacks.*history = ""'),
        (PAIR | {"system": 7}, 'system is not text.*system = ""'),
        (PAIR | {"tools": ["search"]}, 'not a list of JSON schemas.*tools = ""'),
        (PAIR | {"images": ["a.png"]}, "'images' is not empty.*images = \"\""),
        ({"chosen": '{"a": "It is b"}', "rejected": '{"a": "It is c"}'}, "no conversation"),
        (PAIR | {"prompt": [ASK | {"content": [{"type": "image_url"}]}]}, "not text"),
        (PAIR | {"subset": ["a"]}, "'subset' holds a list"),
    ],
)
def test_a_bad_row_is_refused_with_its_place(tmp_path, row, message):
    with pytest.raises(UsageError, match=rf"data.jsonl, row 2 \(line 2\): .*{message}"):
        loaded(tmp_path, [PAIR, row])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (None, {}, "exactly one source of data"),
        (None, {"path": ""}, "should name a file"),
        ([PAIR], {"dataset": "o/r"}, "exactly one source of data"),
        ([PAIR], {"split": "test"}, "`split` is only for a `dataset`"),
        ([PAIR], {"slice": ["a"]}, "Did you mean 'slices'"),
        ([PAIR], {"slices": ["language"]}, "'language' is missing from every row"),
        ([PAIR], {"slices": ["a", "b"]}, "'a' and 'b' are missing from every row"),
        ([{"a": "b"}], {"columns": {"prompt": ""}}, "columns 'chosen' and 'rejected' are missing"),
        ([PAIR], {"columns": {"subset": "area"}}, "'area' is missing from every row"),
        ([PAIR], {"columns": {"images": "pic"}}, "'pic' is missing from every row.*in `columns`"),
        ([PAIR], {"columns": {"prompt": "q"}}, "'q' is missing"),
        ([PAIR], {"columns": {"good": "chosen"}}, "'good' is not a key"),
        ([PAIR], {"columns": {"chosen": "a", "rejected": "A"}}, "as both chosen and rejected"),
        ([PAIR], {"encoding": "rot13"}, "should name an encoding"),
        ([PAIR], {"delimiter": "\\t"}, "should be one character"),
        ([PAIR | {"n": n} for n in range(1001)], {"slices": ["n"]}, "row 1001 .*1,000 values"),
        ([{name: {"0": text} for name, text in PAIR.items()}], {}, "by column"),
        ([{"version": 1, "data": [PAIR]}], {}, "the rows are inside 'data'"),
    ],
)
def test_wrong_options_are_refused(tmp_path, rows, options, message):
    with pytest.raises(UsageError, match=message):
        loaded(tmp_path, rows, **options)
