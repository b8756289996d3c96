"""`prm:`, a process reward model, and how each family of them lays out a solution's steps.

No step's end is found by searching for the separator, since a step may hold it too.
"""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from pydantic import Field

from rmtests.core.errors import UsageError
from rmtests.core.messages import (
    Conversation,
    Message,
    prompt_text,
    tools_of,
    user_turn,
    with_tools,
)
from rmtests.core.questions import Abilities, Question, RateSteps
from rmtests.core.text import common_suffix_length
from rmtests.models.base import CallError
from rmtests.models.local.chat import PLACEHOLDER, Encoded, Format, token_ids
from rmtests.models.local.checkpoint import QWEN_PRM, Head
from rmtests.models.local.model import LocalModel, LocalOptions
from rmtests.models.local.network import label_index
from rmtests.models.local.weights import Loader

# A solution's token ids, and the position at which each step is rated.
StepTokens = tuple[list[int], list[int]]
# The system message that Qwen's models were trained under.
_QWEN_SYSTEM = "Please reason step by step, and put your final answer within \\boxed{}."


def _trl(form: Format, separator: str, prompt: Conversation, steps: Sequence[str]) -> StepTokens:
    """BOS, the problem, then each step and the separator, all tokenized apart."""
    bos = form.tokenizer.bos_token_id
    ids = ([] if bos is None else [bos]) + token_ids(form.tokenizer, prompt_text(prompt))
    separator_ids, marks = token_ids(form.tokenizer, separator), []
    for step in steps:
        ids += token_ids(form.tokenizer, step) + separator_ids
        marks.append(len(ids) - 1)
    return ids, marks


def _qwen(form: Format, separator: str, prompt: Conversation, steps: Sequence[str]) -> StepTokens:
    """A chat whose reply has the separator after each step."""
    if prompt[0].role != "system":
        prompt = with_tools((Message("system", _QWEN_SYSTEM), *prompt), tools_of(prompt))
    pieces = [step + separator for step in steps]
    reply = "".join(pieces)
    text = form.chat(prompt, reply)
    # Counted from the end, because a template may trim the start.
    reply_end = len(text) - common_suffix_length(text, form.chat(prompt, PLACEHOLDER))
    if not text.endswith(reply.lstrip(), 0, reply_end):
        raise CallError(
            "The chat template changes the solution, so its steps cannot be found. If it trims "
            'white space, set a "separator" that ends in something else.'
        )
    ends = [reply_end - len(reply) + end for end in accumulate(map(len, pieces))]
    return _by_offsets(form.tokenizer, text, ends, special_tokens=False)


def _shepherd(form: Format, tag: str, prompt: Conversation, steps: Sequence[str]) -> StepTokens:
    """Each step is a line that ends in a tag, after which a language model says + or -."""
    opening = prompt_text(prompt)
    pieces = [("\n" if index else " ") + step + tag for index, step in enumerate(steps)]
    ends = [len(opening) + end for end in accumulate(map(len, pieces))]
    return _by_offsets(form.tokenizer, opening + "".join(pieces), ends, special_tokens=True)


def _rlhflow(
    form: Format, separator: str, prompt: Conversation, steps: Sequence[str], signs: str = "+-"
) -> StepTokens:
    """Each step is a user's turn, which the assistant answers with the first of the `signs`."""
    turns = [step.strip() for step in steps]
    turns[0] = prompt[-1].content + separator + turns[0]

    def chat(sign: str) -> list[int]:
        messages = list(prompt[:-1])
        for turn in turns:
            messages += [Message("user", turn), Message("assistant", sign)]
        return token_ids(form.tokenizer, form.chat(with_tools(tuple(messages), tools_of(prompt))))

    # With the other sign, the chat differs at the answers and nowhere else.
    ids, other = map(chat, signs)
    answers = [index for index, (a, b) in enumerate(zip(ids, other, strict=False)) if a != b]
    if len(ids) != len(other) or len(answers) != len(steps):
        raise CallError(
            "The chat template does not give each step's + or - a token of its own. "
            'Name the template used in training with the model option "chat_template".'
        )
    return ids, [position - 1 for position in answers]


def _by_offsets(tokenizer: Any, text: str, ends: list[int], *, special_tokens: bool) -> StepTokens:
    """The text's tokens, and the last one that starts before each end."""
    if not tokenizer.is_fast:
        raise UsageError(
            "Finding the steps needs a fast tokenizer, with a tokenizer.json. "
            'Name one with the model option "tokenizer".'
        )
    encoded = tokenizer(
        text, add_special_tokens=special_tokens, return_offsets_mapping=True, verbose=False
    )
    # Tokens that the tokenizer adds have the span (0, 0).
    spans = [(start, index) for index, (start, end) in enumerate(encoded["offset_mapping"]) if end]
    marks = [spans[bisect_left(spans, (end, 0)) - 1][1] for end in ends]
    if len({*marks}) < len(marks):
        raise CallError('Two steps end in the same token. Set the model option "separator".')
    return encoded["input_ids"], marks


# Each convention's layout, and its default separator.
_CONVENTIONS: dict[str, tuple[Callable[..., StepTokens], str]] = {
    "trl": (_trl, "\n"),
    "qwen": (_qwen, "<extra_0>"),
    "math-shepherd": (_shepherd, " ки"),
    "rlhflow": (_rlhflow, " "),
}
# The conventions in which a language model answers + or -. The others have a token classifier.
_SIGN_CONVENTIONS = ("math-shepherd", "rlhflow")


class ProcessOptions(LocalOptions):
    convention: Literal["trl", "qwen", "math-shepherd", "rlhflow"] | None = None
    separator: str | None = Field(None, min_length=1)
    label: int | str | None = None


class ProcessReward(LocalModel):
    abilities = Abilities(rates_steps=True)
    schema = ProcessOptions
    options: ProcessOptions
    default_batch_tokens = (1024, 8192)

    @cached_property
    def format(self) -> Format:
        return Format(self.tokenizer, "chat")

    @cached_property
    def convention(self) -> str:
        if self.options.convention is not None:
            return self.options.convention
        if self.checkpoint.architecture == QWEN_PRM:
            return "qwen"
        if self.checkpoint.head is not Head.LANGUAGE:
            return "trl"
        # Nothing in a language model's files says which convention it was trained with.
        if not self.checkpoint.is_adapter and self.checkpoint.local is None:
            for name in _SIGN_CONVENTIONS:
                if name in self.spec.target.lower():
                    return name
        raise UsageError(
            f"{self.checkpoint.name} is a language model, with no head that rates steps. If it "
            'was trained to answer + or -, set the model option "convention" to "math-shepherd" '
            'or "rlhflow".'
        )

    @property
    def _separator(self) -> str:
        return self.options.separator or _CONVENTIONS[self.convention][1]

    def _detected_settings(self) -> dict[str, Any]:
        return {"convention": self.convention, "separator": self._separator}

    def identity(self) -> Any:
        return [super().identity(), self.convention]

    def _head(self) -> tuple[Head, None]:
        if self.convention not in _SIGN_CONVENTIONS:
            return Head.TOKEN, None
        if self.options.label is not None:
            raise UsageError(f'The convention {self.convention} takes no "label". Remove it.')
        return Head.LANGUAGE, None

    def _load_networks(self, loader: Loader) -> None:
        signs = "-+" if self.convention in _SIGN_CONVENTIONS else ""
        self._verdict_ids = [self._sign_id(sign) for sign in signs]
        if len({*self._verdict_ids}) == 1:
            raise UsageError(f"The tokenizer of {self.spec.text} cannot tell + from -.")
        super()._load_networks(loader)
        self.causal = self.network.is_causal()

    def _sign_id(self, sign: str) -> int:
        """The token by which a language model says + or -."""
        if self.convention == "math-shepherd":
            return token_ids(self.tokenizer, f"a {sign}")[-1]
        signs = "+-" if sign == "+" else "-+"
        ids, (mark,) = _rlhflow(self.format, self._separator, user_turn("a"), ["b"], signs)
        return ids[mark + 1]

    def _encode(self, question: Question) -> Encoded:
        assert isinstance(question, RateSteps)
        if not question.steps:
            raise CallError("The solution has no steps.")
        lay_out, _ = _CONVENTIONS[self.convention]
        ids, marks = lay_out(self.format, self._separator, question.prompt, question.steps)
        return Encoded(array("i", ids), marks=tuple(marks), truncated=marks[-1] >= self.limit)

    def _forward(self, batch: Sequence[Encoded]) -> list[Any]:
        passes = [self._passes(item) for item in batch]
        scores = self._rate([first for first, *_ in passes])
        for row, (_, *later) in zip(scores, passes, strict=True):
            row += [score for one in later for score in self._rate([one])[0]]
        return scores

    def _passes(self, item: Encoded) -> list[Encoded]:
        """A causal model rates all steps within the limit in one pass. Any other step takes one."""
        shared = tuple(mark for mark in item.marks if mark < self.limit and self.causal)
        passes = [Encoded(item.ids[: shared[-1] + 1], marks=shared)] if shared else []
        return passes + [self._window(item, mark) for mark in item.marks[len(shared) :]]

    def _window(self, item: Encoded, mark: int) -> Encoded:
        """The tokens up to a step's end. Over the limit the middle is cut, so the problem stays."""
        ids = [*item.ids[: mark + 1]]
        if (excess := len(ids) - self.limit) > 0:
            del ids[self.limit // 4 : self.limit // 4 + excess]
        return Encoded(ids, marks=(len(ids) - 1,))

    def _rate(self, batch: Sequence[Encoded]) -> list[list[float]]:
        rows = self.network.logits_at(batch, [item.marks for item in batch])
        return [self._probability_right(logits).tolist() for logits in rows]

    def _probability_right(self, logits: Any) -> Any:
        if self._verdict_ids:
            return logits[:, self._verdict_ids].softmax(-1)[:, 1]
        outputs, label = logits.shape[-1], self.options.label
        if label is None and outputs == 2:
            label = 1
        index = label_index(label, outputs, self.network.config)
        return (logits.sigmoid() if outputs == 1 else logits.softmax(-1))[:, index]
