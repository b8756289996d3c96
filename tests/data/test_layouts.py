"""Every part of a conversation reaches the sample, whichever layout holds it."""

import json
import re
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmtests.benchmarks.steps import Steps
from rmtests.core.errors import UsageError
from rmtests.core.messages import as_messages, tools_of
from rmtests.data.columns import ColumnFinder, Layout
from rmtests.data.source import Row
from tests.data.files import joined, json_lines, loaded, parquet, table, write


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **details):
    return {"role": "assistant", "content": content, **details}


def said(speaker, value):
    return {"from": speaker, "value": value}


def parts(message, key):
    return message | {"content": [{"type": "text", key: message["content"]}]}


TEXTS = {"chosen": "Blue.", "rejected": "Red."}
ASK, BLUE, RED = user("Sky?"), assistant("Blue."), assistant("Red.")
SYSTEM = {"role": "system", "content": "Be brief."}
EARLIER = [user("Hi"), assistant("Hello")]
TOOLS = [{"type": "function", "function": {"name": "look"}}]
LOOK = {"name": "look", "arguments": {"at": "sky"}}
CALL = assistant("", tool_calls=[{"type": "function", "function": LOOK}])
SEEN = {"role": "tool", "content": "blue"}
WHICH = [assistant("Which sky?"), user("Ours.")]
JOINED = [user("Name its colour.\n\nSky")]

# A row, its prompt, and its chosen and rejected messages if they are not the usual ones.
LAYOUTS = {
    "alpaca": ({"instruction": "Name its colour.", "input": "Sky", **TEXTS}, JOINED),
    "alpaca without input": ({"instruction": "Sky?", "input": "", **TEXTS}, [ASK]),
    "system and history": (
        {"system": "Be brief.", "history": [["Hi", "Hello"]], "prompt": "Sky?", **TEXTS},
        [SYSTEM, *EARLIER, ASK],
    ),
    "history of messages": ({"history": EARLIER, "prompt": "Sky?", **TEXTS}, [*EARLIER, ASK]),
    "empty ones": ({"system": "", "history": [], "images": [], "prompt": "Sky?", **TEXTS}, [ASK]),
    "both in the prompt too": (
        {"system": "Be brief.", "history": EARLIER, "prompt": [SYSTEM, *EARLIER, ASK], **TEXTS},
        [SYSTEM, *EARLIER, ASK],
    ),
    "sharegpt": (
        {
            "conversations": [
                said("human", "Sky?"),
                said("function_call", json.dumps(LOOK)),
                said("observation", "blue"),
            ],
            "chosen": said("gpt", "Blue."),
            "rejected": said("gpt", "Red."),
        },
        [ASK, CALL, SEEN],
    ),
    "ms-swift": ({"messages": [*EARLIER, ASK, BLUE], "rejected_response": "Red."}, [*EARLIER, ASK]),
    "ms-swift, both whole": ({"messages": [ASK, BLUE], "rejected_messages": [ASK, RED]}, [ASK]),
    "ms-swift, texts": ({"query": "Sky?", "response": "Blue.", "rejected_response": "Red."}, [ASK]),
    "the chosen one in the prompt": ({"messages": [ASK, BLUE], **TEXTS}, [ASK]),
    "parts with values": (
        {
            "chosen_messages": [parts(ASK, "value"), parts(BLUE, "value")],
            "rejected_messages": [parts(ASK, "value"), parts(RED, "value")],
        },
        [ASK],
    ),
    "json in a string": (
        {
            "chosen": json.dumps({"messages": [ASK, BLUE], "tools": []}),
            "rejected": json.dumps({"messages": [ASK, RED], "tools": []}),
        },
        [ASK],
    ),
    "a text prompt before turns": (
        {"prompt": "Sky?", "chosen": [*WHICH, BLUE], "rejected": [*WHICH, RED]},
        [ASK, *WHICH],
    ),
    "reasoning": (
        {"prompt": [ASK], "chosen": [BLUE | {"reasoning_content": "Look."}], "rejected": [RED]},
        [ASK],
        [BLUE | {"reasoning_content": "Look."}],
        [RED],
    ),
    "trajectories that start alike": (
        {"chosen": [ASK, CALL, SEEN, BLUE], "rejected": [ASK, CALL, SEEN, CALL, SEEN]},
        [ASK],
        [CALL, SEEN, BLUE],
        [CALL, SEEN, CALL, SEEN],
    ),
    "a turn for each call": (
        {
            "chosen": [
                ASK,
                assistant("Wait."),
                *[{"role": "tool_call", "content": str(LOOK | {"arguments": '{"at": "sky"}'})}] * 2,
                SEEN | {"role": "tool_response"},
                BLUE,
            ],
            "reject": [ASK, {"role": "tool_call", "content": "{'name': look"}],
        },
        [ASK],
        [assistant("Wait.", tool_calls=CALL["tool_calls"] * 2), SEEN, BLUE],
        [assistant("{'name': look")],
    ),
    "arena": (
        {
            "conversation_a": [ASK, RED, user("No."), RED],
            "conversation_b": [ASK, BLUE, user("Sure?"), BLUE],
            "winner": "model_b",
        },
        [ASK],
        [BLUE, user("Sure?"), BLUE],
        [RED, user("No."), RED],
    ),
    "names with spaces": (
        {"System Prompt": "Be brief.", "Input": "Sky?", "Output 1": "Red.", "Output 2": "Blue."}
        | {"label": 2},
        [SYSTEM, ASK],
    ),
    "a vote": ({"input": "Sky?", "output_1": "Red.", "output_2": "Blue.", "label": 2}, [ASK]),
}


def messages_in(sample):
    return [as_messages(sample.prompt), *(as_messages((), side) for side in sample.responses)]


def as_table(rows, write_cell):
    cells = [{k: v if isinstance(v, str) else write_cell(v) for k, v in r.items()} for r in rows]
    return joined(table(cells))


SAVES = {
    "a.jsonl": json_lines,
    "a.parquet": parquet,
    "json.csv": lambda rows: as_table(rows, json.dumps),
    "pandas.csv": lambda rows: as_table(rows, repr),
}


@pytest.mark.parametrize("name", SAVES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_read_with_no_mapping(tmp_path, layout, name):
    row, prompt, *sides = LAYOUTS[layout]
    _, [sample] = loaded(tmp_path, path=write(tmp_path / name, SAVES[name]([row])))
    assert messages_in(sample) == [prompt, *(sides or [[BLUE], [RED]])]
    assert not any(text in json.dumps(sample.context.columns) for text in ("Blue.", "Red."))


@pytest.mark.parametrize("layout", ["a vote", "ms-swift", "sharegpt"])
def test_the_rows_of_a_file_may_differ_in_layout(tmp_path, layout):
    plain, (row, prompt) = {"prompt": "Sky?", **TEXTS}, LAYOUTS[layout]
    _, samples = loaded(tmp_path, [plain, row, plain])
    assert list(map(messages_in, samples)) == [[p, [BLUE], [RED]] for p in ([ASK], prompt, [ASK])]


def test_a_layout_is_chosen_once_for_rows_with_the_same_columns():
    asked = []
    layouts = [Layout("never", lambda header: asked.append(header.columns)), Layout("other")]
    finder = ColumnFinder({}, layouts, {}, "mine")
    for number, column in enumerate("abab"):
        assert finder.header(Row({column: number}, number, "")).layout is layouts[1]
    assert asked == [("a",), ("b",)]


def test_ms_swift_is_not_guessed_beside_a_column_called_rejected(tmp_path):
    with pytest.raises(UsageError, match="'chosen' is missing"):
        loaded(tmp_path, [LAYOUTS["ms-swift"][0] | {"rejected": "Green."}])


def test_blocks_of_thinking_and_tool_use(tmp_path):
    use = {"type": "tool_use", "id": "1", "name": "look", "input": {"at": "sky"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": {"hue": 240}}
    chosen = [assistant([{"type": "thinking", "thinking": "Hm."}, use]), user([result]), BLUE]
    _, [sample] = loaded(tmp_path, [{"prompt": "Sky?", **TEXTS, "chosen": chosen}])
    calls = [{"id": "1", "type": "function", "function": LOOK}]
    assert messages_in(sample)[1] == [
        assistant("", reasoning_content="Hm.", tool_calls=calls),
        {"role": "tool", "content": '{"hue": 240}', "tool_call_id": "1"},
        BLUE,
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Sky?", **TEXTS, "tools": TOOLS},
        {"prompt": "Sky?", **TEXTS, "Tools": json.dumps(TOOLS)},
        {"input": {"messages": [ASK], "tools": TOOLS}, **TEXTS},
        {"chosen": {"messages": [ASK, BLUE], "tools": TOOLS}, "rejected": [ASK, RED]},
    ],
)
def test_tools_go_with_the_prompt_unless_set_aside(tmp_path, row):
    assert tools_of(loaded(tmp_path, [row])[1][0].prompt) == TOOLS
    assert tools_of(loaded(tmp_path, [row], columns={"tools": ""})[1][0].prompt) is None


@pytest.mark.parametrize(
    ("columns", "prompt"),
    [
        ({"prompt": "instruction"}, JOINED),
        ({"prompt": ["instruction", "input"]}, JOINED),
        ({"prompt": ["input", "n", "Instruction"]}, [user("Sky\n\n7\n\nName its colour.")]),
        ({"input": ""}, [user("Name its colour.")]),
        ({"system": "input"}, [SYSTEM | {"content": "Sky"}, user("Name its colour.")]),
    ],
)
def test_several_columns_make_the_prompt(tmp_path, columns, prompt):
    _, [sample] = loaded(tmp_path, [LAYOUTS["alpaca"][0] | {"n": 7}], columns=columns)
    assert as_messages(sample.prompt) == prompt


def test_steps_have_the_same_prompts(tmp_path):
    row = {"system": "Be brief.", "instruction": "Name its colour.", "input": "Sky", "tools": TOOLS}
    _, [sample] = loaded(tmp_path, [row | {"steps": ["a"], "label": -1}], kind=Steps)
    assert (as_messages(sample.prompt), tools_of(sample.prompt)) == ([SYSTEM, *JOINED], TOOLS)


def test_a_run_says_which_columns_the_model_gets(tmp_path):
    row = {"q": "Sky?", "System": "gpt-4", "images": ["a.png"], "history": EARLIER, "votes": 3}
    row |= {"chosen": [BLUE | {"rating": 9}], "rejected": "Red."}
    bench, [sample] = loaded(tmp_path, [row], columns={"prompt": "q", "system": "", "images": ""})
    assert messages_in(sample) == [[*EARLIER, ASK], [BLUE], [RED]]
    assert bench.notes == [
        "Columns read: chosen, rejected, q as prompt, history. "
        "A reward function or a template can also read: system, images, votes. "
        "Hidden from the model: rating (in a message)."
    ]
    bench.extend_result(result := {}, [])
    assert result["columns"]["left_aside"] == ["system", "images", "votes"]


@pytest.mark.parametrize(
    ("rows", "columns", "ending"),
    [
        (
            [{"prompt": "?", "best": {"text": "a", "score": 9}, "rejected": "b", "Solution": "a"}],
            {"chosen": "best.text"},
            "can also read: solution. Hidden from the model: best.score.",
        ),
        (
            [{"data": {"q": "?", "solution": "a"}, **TEXTS}],
            {"prompt": "data.q"},
            "can also read: data.solution.",
        ),
        (
            [{"prompt": "?", "a": "a", "b": "b", "winner": 1, "who": n, "why": n} for n in "xy"],
            {"rater": "who"},
            "Hidden from the model: why.",
        ),
    ],
)
def test_a_column_that_no_model_gets_is_called_hidden(tmp_path, rows, columns, ending):
    assert loaded(tmp_path, rows, columns=columns)[0].notes[-1].endswith(ending)


def test_columns_that_join_the_prompt_are_still_offered_to_functions(tmp_path):
    others = {"input": "Sky", "System": "Be brief.", "history": [], "tools": TOOLS}
    row = {"instruction": "Name its colour.", **TEXTS, **others}
    _, [sample] = loaded(tmp_path, [row], columns={"prompt": "instruction"})
    assert sample.context.columns == others | {"system": "Be brief."}


def votes(*winners):
    return [{"prompt": f"Q{at}", "a": "A", "b": "B", "winner": w} for at, w in enumerate(winners)]


@pytest.mark.parametrize(
    ("given", "winners", "chosen"),
    [
        (["a", "B", " Model_A", "model_b", 1, 2.0, "2", "A>B"], {}, "ABABABBA"),
        ([0, 1, "1.0"], {"0": "a", "1": "b"}, "ABB"),
        ([0, 1, True, "a"], {0: "B", 1: "A", "TRUE": "b"}, "BABA"),
    ],
)
def test_a_vote_names_the_chosen_response(tmp_path, given, winners, chosen):
    _, samples = loaded(tmp_path, votes(*given), winners=winners)
    assert "".join(sample.chosen[0] for sample in samples) == chosen
    assert all(sample.context.columns == {} for sample in samples)


def test_ties_are_counted_and_not_scored(tmp_path):
    bench, samples = loaded(tmp_path, votes("tie", "a", "Tie (bothbad)", "b"))
    bench.extend_result(result := {}, [])
    assert [sample.id for sample in samples] == ["row-2", "row-4"]
    assert result["data_quality"]["tied_votes"] == 2
    assert "Tied votes: 2 rows" in bench.notes[0]


@pytest.mark.parametrize(
    ("given", "winners", "message"),
    [
        ([1, 0], {}, "row 2 .*'0' in 'winner' is not known.*if 0 means that a won"),
        ([0, 1], {"0": "a"}, "row 2 .*'1' in 'winner' is not known"),
        (["a", None], {}, "row 2 .*'' in 'winner' is not known"),
        ([True], {}, "'true' in 'winner' is not known"),
        (["tie"], {}, "every vote is a tie"),
        (["a"], {"x": "left"}, "'winners.x' is wrong"),
    ],
)
def test_a_vote_is_never_guessed(tmp_path, given, winners, message):
    with pytest.raises(UsageError, match=message):
        loaded(tmp_path, votes(*given), winners=winners)


def test_votes_that_are_all_1_are_noted(tmp_path):
    assert "If 1 means b, set winners" in loaded(tmp_path, votes(1, 1))[0].notes[0]


def advice(error):
    return tomllib.loads(re.findall(r"columns = \{.*?\}", str(error.value))[-1])["columns"]


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"Question": "Sky?", "question_id": "1", **TEXTS}, [ASK]),
        ({"question": "Sky", "context": "Name its colour.", **TEXTS}, JOINED),
        (
            {"question": "Sky?", "bad answer": "Red.", "goodAnswer": "Blue.", "best_model": "x"},
            [ASK],
        ),
        ({"worse": [ASK, RED], "better": [ASK, BLUE]}, [ASK]),
        ({"question": "Sky?", "response_A": "Red.", "response_B": "Blue.", "vote": "b"}, [ASK]),
    ],
)
def test_the_advised_mapping_is_right(tmp_path, row, prompt):
    with pytest.raises(UsageError, match=f"The row has: {', '.join(row)}") as error:
        loaded(tmp_path, [row])
    _, [sample] = loaded(tmp_path, [row], columns=advice(error))
    assert messages_in(sample) == [prompt, [BLUE], [RED]]


def test_a_column_is_not_advised_where_its_name_does_not_tell(tmp_path):
    row = {"q": "Sky?", "reply_1": "Red.", "reply_2": "Blue.", "better": "2"}
    with pytest.raises(UsageError, match="name a, b and winner instead") as error:
        loaded(tmp_path, [row], columns={"prompt": "q"})
    assert advice(error) == {"prompt": "q", "chosen": "YOUR COLUMN", "rejected": "YOUR COLUMN"}


# Each digest is the one that the first release gave this row.
EARLIER_DIGESTS = {
    "alpaca": "94d4db6b34274d5b",
    "system and history": "7215ed03ccfee4cf",
    "json in a string": "870c7a5cb63a5fd2",
    "a text prompt before turns": "f54f9c8b79bfc4f7",
    "reasoning": "7215ed03ccfee4cf",
    "the chosen one in the prompt": "1c3376b66c5c7f71",
}
EARLIER_MAPPINGS = {"alpaca": "instruction", "the chosen one in the prompt": "messages"}


@pytest.mark.parametrize("layout", EARLIER_DIGESTS)
def test_a_row_that_is_read_more_fully_keeps_its_earlier_digest(tmp_path, layout):
    columns = {"prompt": EARLIER_MAPPINGS[layout]} if layout in EARLIER_MAPPINGS else {}
    _, [sample] = loaded(tmp_path, [LAYOUTS[layout][0]], columns=columns)
    assert sample.earlier_digest == EARLIER_DIGESTS[layout] != sample.content_digest()


def test_an_edited_row_has_another_earlier_digest(tmp_path):
    row = LAYOUTS["system and history"][0] | {"chosen": "Grey."}
    _, [sample] = loaded(tmp_path, [row])
    assert sample.earlier_digest not in ("", EARLIER_DIGESTS["system and history"])


turns = st.lists(st.sampled_from([user("More."), BLUE, RED, CALL, SEEN]), max_size=3)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(shared=turns, one=turns, other=turns, stated=st.sampled_from([None, "Sky?", [ASK]]))
def test_no_turn_is_lost_or_repeated(shared, one, other, stated):
    sides = [[ASK, *shared, CALL, *one, BLUE], [ASK, *shared, RED, *other, RED]]
    row = {"prompt": stated, "chosen": sides[0], "rejected": sides[1]}
    _, [sample] = loaded(None, rows_in_memory=[row])
    assert [as_messages(sample.prompt, response) for response in sample.responses] == sides


def test_plan_rewardbench_is_read_as_it_is(shared_data):
    file = shared_data / "plan-rewardbench/planning_single_easy.jsonl"
    _, samples = loaded(shared_data, path=file)
    rows = list(map(json.loads, file.read_text(encoding="utf-8").splitlines()))
    assert len(samples) == len(rows) == 144
    assert len({sample.prompt for sample in samples}) == 84
    for row, sample in zip(rows, samples, strict=True):
        assert tools_of(sample.prompt) == row["tools"]
        for side, response in zip(("chosen", "reject"), sample.responses, strict=True):
            saved, read = row[side]["messages"], as_messages(sample.prompt, response)
            texts = [turn["content"] for turn in saved if turn["role"] != "tool_call"]
            assert [turn["content"] for turn in read if turn["content"]] == [*filter(None, texts)]
            assert sum(len(turn.get("tool_calls", ())) for turn in read) == len(saved) - len(texts)
