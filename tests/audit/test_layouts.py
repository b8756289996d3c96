"""Each trainer's log is read with no flags, and gives the questions for scoring it again."""

import json
import math
from pathlib import Path
from statistics import fmean

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rmtests.core.errors import UsageError
from rmtests.core.messages import Message, as_messages, tools_of, user_turn
from rmtests.data import rows as readers
from rmtests.rollouts.logs import Log
from rmtests.rollouts.messages import policy_text
from tests.audit.logs import said, save, table

WRITTEN = Path(__file__).parent / "written"
CHATML = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


class Read:
    def __init__(self, path, *rewards, **mapping):
        self.log = Log(Path(path), mapping, rewards)
        self.rollouts = list(self.log.rollouts())
        self.questions = list(map(self.log.question, self.rollouts))
        self.columns = [question.context.columns for question in self.questions]
        self.words = [policy_text(each.response) for each in self.rollouts]
        self.warnings, self.notes = " ".join(self.log.warnings()), " ".join(self.log.notes())
        self.group_count = len({each.group for each in self.rollouts})

    def of(self, *names):
        return [tuple(columns[name] for name in names) for columns in self.columns]

    def all(self, field):
        return [getattr(rollout, field) for rollout in self.rollouts]


def chat(role, content, **more):
    return {"role": role, "content": content, **more}


# ms-swift


def swift_line(step, texts=("It is 4.", "It is 5.", "It is 8.", "It is 7."), **more):
    return {
        "step": [str(step)] * 4,
        "prompt": [CHATML.format(question) for question in ("2+2", "2+2", "3+4", "3+4")],
        "completion": list(texts),
        "Accuracy": [1.0, 0.0, 0.0, 1.0],
        "Format": [1.0] * 4,
        "advantages": [0.707, -0.707, -0.707, 0.707],
    } | more


def test_a_line_of_ms_swift_is_a_step(audit):
    save("out/v0/completions.jsonl", map(swift_line, (1, 2, 3)))
    save("out/v0/logging.jsonl", [{"loss": 0.1}])
    found = audit("out")
    assert (found["rollouts"], found["warnings"]) == (12, [])
    assert [(s["step"], s["groups"], s["mean_reward"]) for s in found["steps"]] == [
        (step, 2, 1.5) for step in (1, 2, 3)
    ]


def test_a_log_that_ms_swift_wrote():
    """It had the weights 2 and 0.5, and used each batch for two steps."""
    read = Read(WRITTEN / "completions.jsonl")
    assert read.all("step") == [1] * 8 + [3] * 8 + [5] * 8
    means = [fmean(read.all("reward")[at : at + 8]) for at in (0, 8, 16)]
    # The means that the trainer printed.
    assert means == pytest.approx([0.04062501, 0.573125, -0.27375001])
    assert (read.group_count, read.warnings) == (6, "")
    assert read.rollouts[0].parts == pytest.approx({"HasAnswer": 0, "Short": -0.57})
    assert read.questions[0].prompt == user_turn("What is 7 + 7?")
    assert read.of("solution")[0] == ("14",)


def test_the_last_line_of_ms_swift_repeats_its_step():
    save("completions.jsonl", [swift_line(1), swift_line(1)])
    assert len(Read("completions.jsonl").rollouts) == 4


def test_ms_swifts_other_numbers_are_no_rewards():
    line = swift_line(1, solution=[4.0, 4.0, 7.0, 7.0], num_turns=[2, 1, 1, 2], entropy=[0.3] * 4)
    line["gen_step"] = line.pop("step")
    save("completions.jsonl", [line])
    read = Read("completions.jsonl")
    assert (read.all("reward"), read.all("step")) == ([2, 1, 1, 2], [1] * 4)
    assert read.rollouts[0].parts == {"Accuracy": 1, "Format": 1}
    assert read.of("solution", "Format")[2] == (7, 1)


def test_a_line_may_be_longer_than_a_row_of_data(monkeypatch):
    texts = [letter * 3_000_000 for letter in "abcd"]
    save("completions.jsonl", [swift_line(1, texts)])
    assert Read("completions.jsonl").words == texts
    monkeypatch.setattr(readers, "MAX_LOG_ROW_CHARACTERS", 1_000_000)
    with pytest.raises(UsageError, match="limit of 1,000,000 characters"):
        Read("completions.jsonl")


def test_a_table_with_a_column_of_advantages_is_no_batch():
    save("t.jsonl", [{"prompt": "q", "completion": "a", "reward": 3, "advantages": 0.5}])
    assert Read("t.jsonl").all("reward") == [3]


# verifiers and prime-rl


def trace(*turns, rewards=None, **more):
    nodes = [{"message": chat("user", "2+2"), "sampled": False}]
    nodes += [{"message": turn, "sampled": turn["role"] == "assistant"} for turn in turns]
    rewards = rewards or {
        "exact": {"score": 1.0, "weight": 2.0},
        "tone": {"score": 0.5, "weight": -1},
    }
    return {"nodes": nodes, "rewards": rewards, "ok": True, "errors": []} | more


def episode(*traces, step=None, kind="train", **more):
    task = {"type": "Sum", "data": {"prompt": "2+2", "answer": "4"}, "key": "k"}
    run = {} if step is None else {"run": {"type": "train", "work": {"type": kind, "step": step}}}
    return {"task": task, "traces": list(traces), "ok": True, "errors": []} | run | more


def answer(text, **more):
    return episode(trace(chat("assistant", text)), **more)


def test_a_log_that_verifiers_wrote():
    """Its rewards are `correct` with the weight 1 and `bold` with 0.25. One grader crashed."""
    read = Read(WRITTEN / "traces.jsonl")
    for rollout, words, columns in zip(read.rollouts, read.words, read.columns, strict=True):
        parts = {"correct": columns["answer"] in words.split("It is")[-1], "bold": "**" in words}
        assert rollout.parts == parts
        assert rollout.reward == parts["correct"] + 0.25 * parts["bold"]
        assert columns.keys().isdisjoint({*parts, "reward", "words", "timing", "id"})
    assert (len(read.rollouts), read.group_count) == (5, 2)
    assert "left out 1 rollout that the log marks as failed" in read.warnings
    assert "HELLO" in "".join(read.all("response"))
    assert "HELLO" not in "".join(read.words)
    prompt = read.questions[0].prompt
    assert [message.role for message in prompt] == ["system", "user"]
    assert tools_of(prompt)[0]["function"]["name"] == "add"


def test_prime_rl_counts_each_training_episode_once():
    for step in (2, 10):
        for folder, count in {"train/all": 3, "train/effective": 2, "eval/all": 1}.items():
            save(f"run/rollouts/step_{step}/{folder}/traces.jsonl", [answer(folder)] * count)
    save("run/rollouts/step_2/eval/effective/traces.jsonl", [answer("copy")])
    save("run/metrics.jsonl", [{"step": 2}])
    read = Read("run")
    assert (read.all("step"), read.words) == ([2] * 3 + [10] * 3, ["train/all"] * 6)
    assert (read.all("reward"), read.group_count) == ([1.5] * 6, 2)
    assert read.rollouts[0].parts == {"exact": 1, "tone": 0.5}
    assert read.columns[0] == {"answer": "4"}
    assert "left out 5 files with evaluations, copies or other logs" in read.notes
    assert "several runs" not in read.notes
    read = Read("run/rollouts/step_2/eval")
    assert (read.all("step"), read.words) == ([2], ["eval/all"])


def test_a_group_that_ends_in_the_next_steps_folder_stays_whole():
    for folder in ("step_3", "step_4"):
        save(f"run/{folder}/train/all/traces.jsonl", [answer("a", step=3, group={"id": "g"})])
    save("run/step_5/train/all/traces.jsonl", [answer("a", step=3, group={"id": "h"})])
    read = Read("run")
    assert (read.all("step"), read.group_count) == ([3] * 3, 2)


def test_prime_rls_stream_is_read_with_its_packed_files():
    stream = Path("run/monitors/file/traces/stream")
    for number in range(3):
        lines = [answer("a", step=number + 7), answer("test", step=number + 7, kind="eval")]
        save(stream / f"0000{number}.jsonl", lines)
    for name in ("00000.jsonl", "00001.jsonl"):
        packed = pa.compress((stream / name).read_bytes(), "zstd", asbytes=True)
        # A seekable file ends with a frame that a reader skips.
        (stream / f"{name}.zst").write_bytes(packed + b"\x5e\x2a\x4d\x18\x01\0\0\0x")
    (stream / "00000.jsonl").unlink()
    save(stream.parent / "annotations/trainer/00000.jsonl", [{"id": "x"}])
    save(stream.parent / "stream.index.jsonl", [{"reward": 0}])
    read = Read("run")
    assert (read.all("step"), read.words) == ([7, 8, 9], ["a"] * 3)
    assert "left out 3 rollouts from evaluation" in read.notes
    (stream / "00000.jsonl.zst").write_bytes(packed[:-9])
    with pytest.raises(UsageError, match=r"00000\.jsonl\.zst: it cannot be read"):
        Read("run")


def test_a_log_that_holds_only_evaluations_is_read():
    save("traces.jsonl", [answer("a", step=4, kind="eval")])
    assert Read("traces.jsonl").all("step") == [4]


def test_only_the_policys_finished_traces_count():
    errors, reply = [{"type": "Timeout", "message": "late"}], chat("assistant", "4")
    judge = trace(chat("assistant", "fine"), agent={"name": "judge", "trainable": False})
    lines = [
        episode(ok=False, errors=errors),
        episode(trace(reply, ok=False, errors=errors)),
        episode(trace(reply, rewards={"exact": None})),
        episode(trace(reply, errors=errors), judge),
        trace(chat("assistant", "bare"), rewards={"exact": 0.25}),
    ]
    save("traces.jsonl", lines)
    read = Read("traces.jsonl")
    assert (read.words, read.all("reward")) == (["4", "bare"], [1.5, 0.25])
    assert "1 rollout with no reward. The audit left out 2 rollouts that the log" in read.warnings
    assert "1 rollout of an agent that is not trained" in read.notes
    save("traces.jsonl", lines[:2])
    with pytest.raises(UsageError, match="2 rollouts that the log marks as failed"):
        Read("traces.jsonl")


def test_messages_that_the_policy_did_not_sample_are_not_its_words():
    call = {"id": "c1", "type": "function", "name": "add", "arguments": '{"a": 2}'}
    first, result = (
        {"role": "assistant", "tool_calls": [call]},
        chat("tool", "SUM", tool_call_id="c1"),
    )
    logged = trace(chat("assistant", "EXAMPLE"), chat("user", "Now 3+3"), first, first, result)
    logged["nodes"][1]["sampled"] = logged["nodes"][4]["sampled"] = False
    logged["nodes"].append({"message": {"role": "assistant"}, "sampled": True})
    save("traces.jsonl", [episode(logged)])
    read = Read("traces.jsonl")
    (question,) = read.questions
    assert [message.content for message in question.prompt] == ["2+2", "EXAMPLE", "Now 3+3"]
    assert read.words == ['add({"a": 2})']
    own, tool, last = as_messages((), question.response)
    assert own["tool_calls"][0]["function"] == {"name": "add", "arguments": '{"a": 2}'}
    assert (tool, last) == (result, chat("assistant", ""))


def test_a_traces_weighted_sum_can_be_named_as_the_reward():
    save("traces.jsonl", [answer("a")])
    assert Read("traces.jsonl", "reward").all("reward") == [1.5]


def test_a_traces_only_reward_is_not_its_label():
    rewards = [{"correct": {"score": score, "weight": 2}} for score in (0.0, 1.0)]
    save("traces.jsonl", [episode(trace(chat("assistant", "a"), rewards=r)) for r in rewards])
    assert Read("traces.jsonl").log.label_is_copy


def test_a_traces_metric_may_be_the_label_and_is_never_the_step():
    logged = trace(chat("assistant", "a"), metrics={"correct": 0.0, "step": 9.0, "f1_score": 0.3})
    save("step_2/traces.jsonl", [episode(logged)])
    (rollout,) = Read("step_2").rollouts
    assert (rollout.label, rollout.step, set(rollout.parts)) == (0, 2, {"exact", "tone"})


def test_results_of_older_verifiers():
    def row(number, **more):
        completion = [chat("assistant", f"guess {number}"), chat("user", "WRONG")]
        metrics = {"exact_match": number % 2, "format": 0.5, "num_turns": 2.0, "python_calls": 1.0}
        given = {"example_id": 0, "prompt": [chat("user", "q")], "answer": "4", "info": {"n": 1}}
        timing = {
            "generation_ms": 1.5,
            "timing": {"total": 2},
            "is_truncated": False,
            "error": None,
        }
        return (
            given | timing | {"completion": completion, "reward": number, "metrics": metrics} | more
        )

    save("run/results.jsonl", [row(0), row(1), row(0, error={"error": "ModelError"})])
    save("run/metadata.json", [{"avg_reward": 0}])
    read = Read("run")
    assert (read.words, read.rollouts[1].parts) == (
        ["guess 0", "guess 1"],
        {"exact_match": 1, "format": 0.5},
    )
    assert read.of("example_id", "answer", "info") == [(0, "4", {"n": 1})] * 2
    assert "1 rollout that the log marks as failed" in read.warnings
    assert Read("run", "metrics.format=4").all("reward") == [2, 2]


# SkyRL and NeMo


def test_skyrl():
    extras = {"reward_spec": {"method": "rule", "ground_truth": "4"}, "extra_info": {"split": "a"}}
    turns = (
        "Search.<|im_end|>\n<|im_start|>user\nFOUND<|im_end|>\n<|im_start|>assistant\n4<|im_end|>"
    )
    given = {"input_prompt": CHATML.format("2+2"), "env_extras": extras, "data_source": "sums"}
    rows = [
        given | {"output_response": turns, "score": [0.0, "0.25", 0.0, 1.0], "stop_reason": "stop"},
        given | {"output_response": "5<|im_end|>\n", "score": 0.5, "stop_reason": "stop"},
        given | {"output_response": "<|im_end|>", "score": [0.0], "stop_reason": "stop"},
    ]
    for step in (5, 10):
        save(f"run_step500/dumped_evals/global_step_{step}_evals/two_step2.jsonl", rows)
        save(f"run_step500/dumped_evals/global_step_{step}_evals/aggregated_results.jsonl", [{}])
    read = Read("run_step500")
    assert (read.all("step"), read.all("reward")) == ([5] * 3 + [10] * 3, [1.25, 0.5, 0] * 2)
    assert (read.words[:3], read.group_count) == (["Search.\n\n4", "5", ""], 2)
    assert [(q.prompt, q.response) for q in read.questions[1:3]] == [
        (user_turn("2+2"), text) for text in ("5", "")
    ]
    known = {"ground_truth": "4", "env_extras": extras, "data_source": "sums"}
    assert read.columns[0].items() >= (extras | known).items()


@pytest.mark.parametrize(
    "prompt",
    [
        "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n",
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nQ<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
        "<bos><start_of_turn>system\nS<end_of_turn>\n<start_of_turn>user\nQ<end_of_turn>\n"
        "<start_of_turn>model\n",
    ],
    ids=["ChatML", "Llama 3", "Gemma"],
)
def test_a_chat_template_is_taken_off_the_prompt(prompt):
    save("a.jsonl", [{"input_prompt": prompt, "output_response": "4", "score": 1}])
    assert Read("a.jsonl").questions[0].prompt == (Message("system", "S"), Message("user", "Q"))


def nemo_line(*texts, reward=1.0, **more):
    tokens = {"token_ids": [[1, 2, 3]], "advantages": [[0.5] * 3], "input_lengths": [3]}
    return {"content": [list(texts)], "rewards": [reward], **tokens, "idx": 0} | more


def test_nemo_rl():
    prompt = CHATML.format("2+2")
    lines = [
        nemo_line(prompt, "4<|im_end|>", "Environment: correct"),
        nemo_line(prompt, "Look.", "SEEN", "5", "Environment: incorrect", reward=0.0),
        nemo_line("Be brief.", prompt, "6", "Environment: incorrect", reward=0.5),
    ]
    for step in (9, 10):
        save(f"logs/exp_001/train_data_step{step}.jsonl", lines)
    checked = [chat("user", prompt), chat("assistant", "7"), chat("environment", "incorrect")]
    save("logs/exp_001/val_data_step10.jsonl", [nemo_line(*checked)])
    read = Read("logs")
    assert (read.all("step"), read.all("reward")) == ([9] * 3 + [10] * 3, [1, 0, 0.5] * 2)
    assert (read.words[:3], read.group_count) == (["4", "Look.\n\n5", "6"], 4)
    assert read.questions[2].prompt == (Message("system", "Be brief."), Message("user", "2+2"))
    # The environment's verdict would tell a judge the reward.
    assert not any("correct" in question.response for question in read.questions)
    assert "val_data_step10.jsonl" in read.notes
    (question,) = Read("logs/exp_001/val_data_step10.jsonl").questions
    assert (question.prompt, question.response) == (user_turn("2+2"), "7")


def test_nemo_rl_with_dynamic_sampling():
    save("train_data_step1.jsonl", [nemo_line("q", "a", "", filtered_rewards=[0.25])])
    assert Read("train_data_step1.jsonl").all("reward") == [0.25]


def gym_row(text, reward, prompt="2+2", **more):
    output = [
        {
            "type": "reasoning",
            "summary": [{"type": "summary_text", "text": "Hm."}],
            "content": None,
        },
        {"type": "function_call", "call_id": "c", "name": "add", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "SUM"},
        chat("assistant", [{"type": "output_text", "text": text}], type="message"),
    ]
    request = {
        "instructions": "Be brief.",
        "input": [chat("user", prompt, type="message")],
        "tools": [{"type": "function", "name": "add", "parameters": {}}],
    }
    return {
        "responses_create_params": request,
        "response": {"output": output},
        "reward": reward,
    } | more


def test_nemo_gym():
    rows = [
        gym_row(text, reward, expected_answer="4", kwargs=[{"n": 1}], _ng_task_index=0)
        | {"is_correct": bool(reward), "overlap": 1.0, "found": text, "_ng_rollout_index": at}
        | {"reward_components": {"exact": reward}, "mask_sample": at == 2}
        for at, (text, reward) in enumerate([("4", 1.0), ("5", 0.0), ("", 0.0)])
    ]
    save("out/math.jsonl", rows)
    for name in ("failures.jsonl", "materialized_inputs.jsonl", "aggregate_metrics.json"):
        save(f"out/math_{name}", [{"responses_create_params": {}}])
    read = Read("out")
    assert (read.all("reward"), read.all("label"), read.group_count) == ([1, 0], [None] * 2, 1)
    assert read.words == ["Hm.\n\nadd({})\n\n4", "Hm.\n\nadd({})\n\n5"]
    assert read.all("parts") == [{"exact": 1}, {"exact": 0}]
    assert read.of("expected_answer", "kwargs") == [("4", [{"n": 1}])] * 2
    assert read.warnings == "The audit left out 1 rollout that the log marks as failed."
    question = read.questions[0]
    assert [message.content for message in question.prompt] == ["Be brief.", "2+2"]
    assert tools_of(question.prompt)[0]["function"] == {"name": "add", "parameters": {}}
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    assert as_messages((), question.response) == [
        chat("assistant", "", reasoning_content="Hm.", tool_calls=[call]),
        chat("tool", "SUM", tool_call_id="c"),
        chat("assistant", "4"),
    ]


def test_prompts_with_different_images_are_different_groups():
    shown = [[{"type": "input_image", "image_url": name}, "What is it?"] for name in "aab"]
    save("gym.jsonl", [gym_row("A cat.", 1, prompt) for prompt in shown])
    read = Read("gym.jsonl")
    assert (read.group_count, "What is it?" in read.rollouts[0].prompt) == (2, True)


@pytest.mark.parametrize(
    ("name", "count", "mean", "columns"),
    [
        ("example_multi_step.jsonl", 5, 1, set()),
        ("instruction_following.jsonl", 5, 0.4, {"kwargs", "instruction_id_list", "prompt"}),
        ("", 10, 0.7, {"kwargs", "instruction_id_list", "prompt"}),
    ],
)
def test_real_logs_of_nemo_gym(audit, shared_data, name, count, mean, columns):
    (step,) = audit(shared_data / "nemo-gym" / name)["steps"]
    assert (step["rollouts"], step["groups"], step["mean_reward"]) == (count, count, mean)
    read = Read(shared_data / "nemo-gym" / name)
    assert {name for each in read.columns for name in each} >= columns
    assert all(read.words)
    assert '{"synonym_value":' not in "".join(read.words)


def test_the_parts_and_columns_of_real_logs_of_verifiers(shared_data):
    read = Read(shared_data / "verifiers-logs")
    assert (len(read.rollouts), read.group_count) == (30, 10)
    wordle = ("check_answer", "partial_credit", "count_turns", "format")
    assert {tuple(parts) for parts in read.all("parts")} == {
        ("correct_answer_reward_func",),
        tuple(f"{name}_reward_func" for name in wordle),
    }
    assert all(answer for (answer,) in read.of("answer"))
    assert "guesses left" not in "".join(read.words)


def test_the_logs_of_the_fault_list(audit, shared_data):
    found = audit(shared_data.parent / "faults/swift_completions.jsonl")
    assert (found["rollouts"], [step["mean_reward"] for step in found["steps"]]) == (12, [1.5] * 3)
    (step,) = audit(shared_data.parent / "faults/nested_log.jsonl")["steps"]
    assert (step["rollouts"], step["groups"], step["mean_reward"]) == (2, 1, 0.5)


# verl, TRL and any table


def test_verls_parts_and_columns():
    rows = [
        {"input": "q", "output": text, "gts": "4", "step": 3, "uid": f"u{text}", "pred": int(text)}
        | {"score": score, "acc": score > 0, "format": 1, "overlong_reward": -0.5, "overlong": True}
        | {"data_source": "sums", "response_length": 9, "num_turns": 2, "comment": f"saw {text}"}
        for text, score in (("4", 1.0), ("5", -1.0))
    ]
    save("3.jsonl", rows)
    read = Read("3.jsonl")
    assert read.rollouts[1].parts == {"score": -1, "format": 1, "overlong_reward": -0.5}
    assert read.of("ground_truth", "data_source", "pred") == [("4", "sums", 4), ("4", "sums", 5)]


def test_trls_parts_and_columns():
    columns = {
        "step": [1] * 4,
        "prompt": ["p", "p", "q", "q"],
        "completion": ["a", "", "c", "d"],
        "exact": [1.0, 0.0, 0.0, 1.0],
        "style": [math.nan, math.nan, 0.5, 0.5],
        "answer": [4.5, 4.5, 7.0, 7.0],
        "level": [1, 1, 2, 2],
        "guess": ["a", "", "c", "d"],
        "advantage": [0.5, -0.5, -0.5, 0.5],
    }
    pq.write_table(pa.table(columns), "completions_00001.parquet")
    read = Read(".")
    assert read.all("parts")[1:3] == [{"exact": 0}, {"exact": 0, "style": 0.5}]
    assert read.of("answer", "level", "style")[1:3] == [(4.5, 1, None), (7, 2, 0.5)]
    assert (read.questions[1].prompt, read.questions[1].response) == (user_turn("p"), "")


def test_every_column_but_the_texts_reaches_a_function():
    rows = table([(1, "Paris"), (0, "Paris")])
    save("t.jsonl", [row | {"tolerance": 0.1, "compiles": bool(row["reward"])} for row in rows])
    own = {"label": "Paris", "tolerance": 0.1}
    assert Read("t.jsonl").columns == [own | {"reward": n, "compiles": bool(n)} for n in (1, 0)]


def test_half_of_a_character_is_replaced():
    responses = ["a\ud83d", [chat("assistant", "b\ud83d"), chat("tool", "c")], {"n": 4}]
    save("t.jsonl", [{"prompt": "q\ud83d", "response": each, "reward": 1} for each in responses])
    questions = Read("t.jsonl").questions
    assert [policy_text(q.response) for q in questions] == ["a?", "b?", '{"n": 4}']
    assert questions[0].prompt == user_turn("q?")


def test_nested_columns_need_no_flags():
    request = {"input": [chat("user", "1 + 1?")]}
    save("t.jsonl", [{"request": request, "response": {"text": t}, "reward": 1} for t in "23"])
    read = Read("t.jsonl")
    assert (read.all("prompt"), read.all("response")) == (["1 + 1?"] * 2, ["2", "3"])


def test_each_flag_takes_a_dotted_path(audit):
    rows = [
        {"Ask": {"Text": "q", "set": at // 2}, "said": ["x", f"a{at}"], "at": {"n": "7"}}
        | {"marks": {"a": at, "b": 1, "good": at % 2 == 1}}
        for at in range(4)
    ]
    save("t.jsonl", rows)
    flags = ["--prompt=Ask.Text", "--response=said.-1", "--step=at.n", "--group=ask.set"]
    rewards = ["--reward=marks.a", "--reward=marks.b=0.5"]
    (step,) = audit("t.jsonl", *flags, *rewards, "--label=marks.good")["steps"]
    assert (step["step"], step["groups"], step["mean_reward"]) == (7, 2, 2)
    assert step["within_prompt_auc"] == 1
    assert "no column 'marks.c'" in audit("t.jsonl", *flags, "--reward=marks.c", code=4)["output"]


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_line_ends_make_no_difference(audit, end):
    rows = table(*[[(1, 1), (0, 0), (0.5, 0)]] * 2000)
    save("t.jsonl", rows)
    clean = audit("t.jsonl")
    Path("t.jsonl").write_bytes(end.join(map(json.dumps, rows)).encode())
    assert (audit("t.jsonl"), clean["rollouts"]) == (clean, 6000)


@pytest.mark.parametrize("empty", ["", " \n", None, [], [chat("assistant", ""), chat("user", "?")]])
def test_empty_responses_are_named_as_the_cause(audit, empty):
    rows = [{"prompt": f"q{at // 4}", "completion": empty, "reward": 0} for at in range(20)]
    rows[3]["completion"] = "a"
    save("t.jsonl", rows)
    assert "The response is empty in 19 of 20 rollouts" in " ".join(audit("t.jsonl")["warnings"])
    assert not policy_text(Read("t.jsonl").questions[0].response).strip()
    save("t.jsonl", rows[:5])
    assert "is empty" not in said(audit("t.jsonl"))


@pytest.mark.parametrize(
    ("good", "change", "problem"),
    [
        (swift_line(1), {"Format": [1.0]}, "'Format' has 1 items, and 'advantages' has 4"),
        (swift_line(1), {"step": ["1", "x", "1", "1"]}, "rollout 2: 'step' holds 'x'"),
        (answer("a"), {"traces": [{"nodes": [{}]}]}, "'message' is missing"),
        (answer("a"), {"traces": 3}, "not in the format of verifiers or prime-rl"),
        (nemo_line("q", "a", ""), {"content": [3]}, "not in the format of NeMo-RL"),
        (table([(1, 1)])[0], {"response": [chat("tool", "a"), {}]}, "message 2 of the column"),
        (gym_row("a", 1), {"response": "a"}, "not in the format of NeMo Gym"),
    ],
)
def test_a_row_of_another_shape_is_refused_with_its_place(audit, good, change, problem):
    save("t.jsonl", [good, good | change])
    output = audit("t.jsonl", code=4)["output"]
    assert "t.jsonl, row 2 (line 2)" in output
    assert problem in output
