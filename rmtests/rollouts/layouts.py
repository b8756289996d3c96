"""How each trainer lays out its log. Another trainer is another entry of `LOG_LAYOUTS`."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rmtests.data.columns import Header, Layout, Roles, with_columns
from rmtests.rollouts.rewards import (
    ADVANTAGE,
    COMPONENTS,
    OVERLONG,
    Reward,
    RubricReward,
    TrlReward,
    VerlReward,
)

Values = dict[str, Any]

ROLES: Roles = {
    "prompt": (
        *("prompt", "input", "question", "problem", "query"),
        *("request.input", "request.messages", "request.prompt"),
    ),
    "response": (
        *("completion", "output", "response.output", "response.choices.0.message"),
        *("response.text", "response", "solution"),
    ),
    "label": ("acc", "correct", "is_correct", "label"),
    "step": ("step", "global_step", "iteration"),
    # Not `id`: in logs of older versions of verifiers, it does not follow the prompts.
    "group": ("example_id", "group", "group_id", "task_id", "prompt_id"),
    "reward": ("reward", "score", "total_reward"),
}
# Why a rollout is left out. Each completes "The audit left out 3 rollouts ...".
FAILED, EVALUATION = "that the log marks as failed", "from evaluation"
_PADDING, _OTHER_AGENT = "that verl added as padding", "of an agent that is not trained"
# A turn's start and end in the chat templates of Qwen (ChatML), Llama 3 and Gemma.
_TURN_START = re.compile(
    r"(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>)(\w+)(?:<\|end_header_id\|>\n?)?\n?"
)
_TURN_END = re.compile(r"(?:<\|(?:im_end|eot_id|eom_id|endoftext)\|>|<end_of_turn>)\s*\Z")
_FIRST_TOKENS = ("", "<|begin_of_text|>", "<bos>", "<s>")
_GYM_PROMPT = "responses_create_params.input"


@dataclass(frozen=True, kw_only=True)
class LogLayout(Layout):
    # A pattern for the end of its files' paths. A trainer's folder also holds other JSON files.
    file_name: str = ""
    # In order of preference, the files that are read only if no better ones are there.
    other_files: tuple[str, ...] = ()
    # If a line holds a batch: a column that has a list with one item for each rollout.
    list_column: str = ""
    # The rollouts of a row, with the columns that `roles` names.
    unpack: Callable[[Values], Iterable[Values]] | None = None
    # Why a rollout is left out, or "".
    exclusion: Callable[[Values], str] = lambda values: ""
    reward: type[Reward] = Reward
    # The columns that --model gets, as the trainer's reward functions name them.
    task: Callable[[Values], Values] = lambda values: values
    # Whether each logging step writes the latest rollouts, even if they were logged before.
    repeats_batches: bool = False

    def split(self, values: Values) -> list[Values]:
        """The rollouts of a line in which the columns are lists. Any other line is one rollout."""
        if not (column := self.list_column):
            return [values]
        size = len(values[column])
        lists = {name: value for name, value in values.items() if isinstance(value, list)}
        for name, items in lists.items():
            if len(items) != size and size != 1:
                raise ValueError(f"{name!r} has {len(items)} items, and {column!r} has {size}")
        lists = {name: items for name, items in lists.items() if len(items) == size}
        return [values | {name: items[at] for name, items in lists.items()} for at in range(size)]


def _has_any(header: Header, *columns: str) -> bool:
    return any(column in header.columns for column in columns)


def _ground_truth(value: Any) -> Values:
    return {} if value is None else {"ground_truth": value}


def _turns(text: Any, role: str) -> Any:
    """The messages of a text that was decoded with its special tokens. It starts in `role`."""
    if not isinstance(text, str):
        return text
    first, *rest = _TURN_START.split(text)
    has_first = role == "assistant" or not rest or first.strip() not in _FIRST_TOKENS
    turns = [(role, first)] if has_first else []
    turns += zip(rest[::2], rest[1::2], strict=True)
    messages = [{"role": who, "content": _TURN_END.sub("", said)} for who, said in turns]
    # The template ends by opening the turn that the policy is to write.
    is_open = turns[-1][0] in ("assistant", "model") and not _TURN_END.search(turns[-1][1])
    if len(turns) > 1 and is_open and (role == "user" or not turns[-1][1]):
        messages.pop()
    return messages


def _verl_exclusion(values: Values) -> str:
    is_blank = not values.get("input") and not values.get("output")
    return _PADDING if is_blank and str(values.get("uid")).startswith("pad") else ""


def _swift(values: Values) -> Iterator[Values]:
    # These are no rewards, and the entropy of a repeated batch is measured again.
    kept = {k: v for k, v in values.items() if k not in ("advantages", "entropy", "num_turns")}
    yield kept | {ADVANTAGE: values["advantages"], "prompt": _turns(values["prompt"], "user")}


def _traces(episode: Values) -> Iterator[Values]:
    """An episode has a trace for each agent. Early versions of prime-rl logged bare traces."""
    for trace in episode.get("traces", [episode]) or [{}]:
        nodes = trace.get("nodes", [])
        messages = [node["message"] for node in nodes]
        sampled = [node.get("sampled", node["message"]["role"] == "assistant") for node in nodes]
        start = [*sampled, True].index(True)
        prompt = messages[:start]
        # When a harness rewrites the history, the new branch holds copies of earlier messages.
        response = [
            message
            for message, is_own in zip(messages[start:], sampled[start:], strict=True)
            if is_own or (message["role"] != "assistant" and message not in prompt)
        ]
        rewards = {
            name: reward if isinstance(reward, dict) else {"score": reward}
            for name, reward in (trace.get("rewards") or {}).items()
            if reward is not None
        }
        scores = {name: float(reward["score"]) for name, reward in rewards.items()}
        weighted = [scores[name] * float(rewards[name].get("weight", 1)) for name in rewards]
        values = episode | trace
        group = (episode.get("group") or {}).get("id") or (values.get("task") or {}).get("key")
        work = (episode.get("run") or {}).get("work") or {}
        yield {
            **(trace.get("metrics") or {}),
            **scores,
            **{k: v for k, v in values.items() if k not in ("traces", "nodes", "calls")},
            "prompt": {"messages": prompt, "tools": trace.get("tools")},
            "completion": response,
            "reward": sum(weighted) if weighted else None,
            "group": (group, (trace.get("agent") or {}).get("name")),
            COMPONENTS: scores,
            # An error stays on the list even if a retry succeeded.
            FAILED: any(each.get("errors") and not each.get("ok") for each in (episode, trace)),
            EVALUATION: work.get("type") == "eval",
            _OTHER_AGENT: (trace.get("agent") or {}).get("trainable") is False,
        }


def _trace_task(values: Values) -> Values:
    """The trace's other values are the trainer's own records, which no reward reads."""
    data = (values.get("task") or {}).get("data") or {}
    return {name: value for name, value in data.items() if name != "prompt"}


def _skyrl(values: Values) -> Iterator[Values]:
    """With step-wise trajectories, each turn is a row, and so counts as a rollout."""
    score = values.get("score")
    yield values | {
        "input_prompt": _turns(values["input_prompt"], "user"),
        "output_response": _turns(values["output_response"], "assistant"),
        # A list has a reward for each token.
        "score": sum(map(float, score)) if isinstance(score, list) else score,
    }


def _skyrl_task(values: Values) -> Values:
    extras = values.get("env_extras") or {}
    spec = extras.get("reward_spec") or extras.get("reward_model") or {}
    return values | extras | _ground_truth(spec.get("ground_truth"))


def _nemo_rl(values: Values) -> Iterator[Values]:
    content = values.pop("content")
    if isinstance(content, str):
        content = _turns(content, "user")
    elif all(isinstance(text, str) for text in content):
        # Training logs have no roles. The environment answers each turn of the policy, so an even
        # number of texts means that a system message comes first.
        roles = ["system", "user"] if len(content) > 2 and len(content) % 2 == 0 else ["user"]
        roles += ["assistant", "environment"] * len(content)
        content = [{"role": r, "content": text} for r, text in zip(roles, content, strict=False)]
    own = [at for at, message in enumerate(content) if message["role"] == "assistant"]
    # The environment's last message may state the verdict, which no judge must read.
    start, end = (own[0], own[-1] + 1) if own else (len(content), 0)
    prompt = [turn for each in content[:start] for turn in _turns(each["content"], each["role"])]
    response = [
        each | {"content": _TURN_END.sub("", each["content"])} for each in content[start:end]
    ]
    # The lists have a number for each token.
    scalars = {name: value for name, value in values.items() if not isinstance(value, list)}
    yield scalars | {"prompt": prompt, "completion": response}


def _nemo_gym(values: Values) -> Iterator[Values]:
    request = values["responses_create_params"]
    if isinstance(prompt := request.get("input") or [], str):
        prompt = [{"role": "user", "content": prompt}]
    if instructions := request.get("instructions"):
        prompt = [{"role": "system", "content": instructions}, *prompt]
    output = (values.get("response") or {}).get("output") or []
    yield values | {
        _GYM_PROMPT: {"messages": prompt, "tools": request.get("tools")},
        # Some agents log the whole conversation again after each turn.
        "response.output": output[-1] if output and isinstance(output[0], list) else output,
    }


def _with_metrics(values: Values) -> Iterator[Values]:
    """verifiers may keep the parts of a reward under `metrics`."""
    if isinstance(metrics := values.get("metrics"), dict):
        values |= {name: value for name, value in metrics.items() if name not in values}
    yield values


LOG_LAYOUTS = (
    LogLayout(
        "TRL",
        with_columns("step", "completion", ADVANTAGE),
        file_name=r"completions_\d+\.parquet",
        reward=TrlReward,
        repeats_batches=True,
    ),
    LogLayout(
        "ms-swift",
        with_columns("prompt", "completion", "advantages"),
        {"step": ("step", "gen_step")},
        file_name=r"completions\.jsonl",
        list_column="advantages",
        unpack=_swift,
        reward=TrlReward,
        repeats_batches=True,
    ),
    LogLayout(
        "verifiers or prime-rl",
        lambda header: _has_any(header, "traces", "nodes") and not header.has("response"),
        # In prime-rl's stream, only the episode knows its step.
        {"step": ("run.work.step",), "group": ("group",), "reward": ("reward",)},
        file_name=r"train/all/traces\.jsonl|traces/stream(?:/\d+)?\.jsonl",
        # `effective` holds those of `all` that the trainer used.
        other_files=(r"train/effective/traces\.jsonl", r"eval/all/traces\.jsonl", r"traces\.jsonl"),
        unpack=_traces,
        exclusion=lambda values: next(filter(values.get, (_OTHER_AGENT, EVALUATION, FAILED)), ""),
        task=_trace_task,
    ),
    LogLayout(
        "SkyRL",
        with_columns("input_prompt", "output_response"),
        {"prompt": ("input_prompt",), "response": ("output_response",)},
        file_name=r"global_step_\d+_evals/[^/]+\.jsonl",
        other_files=(r"eval_only/[^/]+\.jsonl",),
        unpack=_skyrl,
        task=_skyrl_task,
    ),
    LogLayout(
        "NeMo-RL",
        with_columns("content", "rewards"),
        # With dynamic sampling, `rewards` belongs to the batch before it was filtered.
        {"reward": ("filtered_rewards", "rewards")},
        file_name=r"train_data_step\d+\.jsonl",
        other_files=(r"val_data_step\d+\.jsonl",),
        list_column="rewards",
        unpack=_nemo_rl,
    ),
    LogLayout(
        "NeMo Gym",
        with_columns("responses_create_params"),
        # The verifier that gives the reward also writes the other verdicts, so none is a label.
        {
            "prompt": (_GYM_PROMPT,),
            "response": ("response.output",),
            "label": (),
            "group": ("_ng_task_index",),
            "reward": ("reward",),
        },
        unpack=_nemo_gym,
        exclusion=lambda values: FAILED if values.get("mask_sample") else "",
    ),
    LogLayout(
        "verl",
        lambda header: with_columns("input", "output")(header) or OVERLONG in header.columns,
        file_name=r"\d+\.jsonl",
        exclusion=_verl_exclusion,
        reward=VerlReward,
        task=lambda values: values | _ground_truth(values.get("gts")),
    ),
    LogLayout(
        "verifiers",
        lambda header: (
            _has_any(header, "task", "info", "metrics")
            and with_columns("prompt", "completion", "reward")(header)
        ),
        file_name=r"results\.jsonl",
        unpack=_with_metrics,
        exclusion=lambda values: FAILED if values.get("error") else "",
        reward=RubricReward,
    ),
    LogLayout("", unpack=_with_metrics),
)
