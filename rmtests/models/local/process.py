"""`prm:`, a process reward model, and how each family of them lays out a solution's steps.

No step's end is found by searching for the separator, since a step may hold it too.
"""

from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, Literal

from pydantic import Field

from rmtests.core.errors import UsageError
from rmtests.core.messages import Conversation, Message, prompt_text, tools_of, with_tools
from rmtests.core.questions import Abilities, Question, RateSteps
from rmtests.models.base import CallError
from rmtests.models.local.chat import (
    PLACEHOLDER,
    Encoded,
    Format,
    common_suffix_length,
    require_template,
    token_ids,
)
from rmtests.models.local.checkpoint import QWEN_PRM, Head
from rmtests.models.local.model import LocalModel, LocalOptions
from rmtests.models.local.network import label_index
from rmtests.models.local.weights import Loader

# A solution's token ids, and the position at which each step is rated.
StepTokens = tuple[list[int], list[int]]


@dataclass(frozen=True)
class Convention(ABC):
    format: Format
    separator: str
    head: ClassVar[Head]
    default_separator: ClassVar[str]

    @property
    def tokenizer(self) -> Any:
        return self.format.tokenizer

    @abstractmethod
    def lay_out(self, prompt: Conversation, steps: Sequence[str]) -> StepTokens: ...

    def verdict_ids(self) -> list[int]:
        """For a language model, the tokens by which it says wrong and right."""
        return []

    def _ids(self, text: str) -> list[int]:
        return token_ids(self.tokenizer, text)

    def _by_offsets(
        self, text: str, ends: Sequence[int], *, add_special_tokens: bool
    ) -> StepTokens:
        """The text's tokens, and the last one that starts before each end."""
        if not self.tokenizer.is_fast:
            raise UsageError(
                "This convention needs token offsets, which only a tokenizer with a tokenizer.json "
                'gives. Name one with the model option "tokenizer".'
            )
        encoded = self.tokenizer(
            text, add_special_tokens=add_special_tokens, return_offsets_mapping=True, verbose=False
        )
        # Tokens that the tokenizer adds have the span (0, 0).
        spans = [
            (start, index) for index, (start, end) in enumerate(encoded["offset_mapping"]) if end
        ]
        marks = [spans[bisect_left(spans, (end, 0)) - 1][1] for end in ends]
        if len({*marks}) < len(marks):
            raise CallError('Two steps end in the same token. Set another "separator".')
        return encoded["input_ids"], marks


class TRL(Convention):
    """BOS, the problem, then each step and the separator, all tokenized apart."""

    head = Head.TOKEN
    default_separator = "\n"

    def lay_out(self, prompt: Conversation, steps: Sequence[str]) -> StepTokens:
        bos = self.tokenizer.bos_token_id
        ids = ([] if bos is None else [bos]) + self._ids(prompt_text(prompt))
        separator, marks = self._ids(self.separator), []
        for step in steps:
            ids += self._ids(step) + separator
            marks.append(len(ids) - 1)
        return ids, marks


class Qwen(Convention):
    """A chat whose reply has the separator after each step."""

    head = Head.TOKEN
    default_separator = "<extra_0>"
    # The system message that these models were trained under.
    _SYSTEM = Message(
        "system", "Please reason step by step, and put your final answer within \\boxed{}."
    )

    def lay_out(self, prompt: Conversation, steps: Sequence[str]) -> StepTokens:
        require_template(self.tokenizer)
        if prompt[0].role != "system":
            prompt = with_tools((self._SYSTEM, *prompt), tools_of(prompt))
        pieces = [step + self.separator for step in steps]
        reply = "".join(pieces)
        text = self.format.chat(prompt, reply)
        frame = self.format.chat(prompt, PLACEHOLDER)
        # Counted from the end, because a template may trim the start.
        reply_end = len(text) - common_suffix_length(text, frame)
        if not text.endswith(reply.lstrip(), 0, reply_end):
            raise CallError(
                "The chat template changes the solution, so its steps cannot be found. If it trims "
                'white space, set a "separator" that ends in something else.'
            )
        ends = [reply_end - len(reply) + end for end in accumulate(map(len, pieces))]
        return self._by_offsets(text, ends, add_special_tokens=False)


class MathShepherd(Convention):
    """Each step is a line that ends in a tag, after which a language model says + or -."""

    head = Head.LANGUAGE
    default_separator = " ки"

    def lay_out(self, prompt: Conversation, steps: Sequence[str]) -> StepTokens:
        opening = prompt_text(prompt)
        pieces = [
            ("\n" if index else " ") + step + self.separator for index, step in enumerate(steps)
        ]
        ends = [len(opening) + end for end in accumulate(map(len, pieces))]
        return self._by_offsets(opening + "".join(pieces), ends, add_special_tokens=True)

    def verdict_ids(self) -> list[int]:
        return [self._ids(f"a {sign}")[-1] for sign in "-+"]


class RLHFlow(Convention):
    """Each step is a user's turn, which the assistant answers with + or -."""

    head = Head.LANGUAGE
    # Between the problem and the first step.
    default_separator = " "

    def lay_out(self, prompt: Conversation, steps: Sequence[str]) -> StepTokens:
        _, right, answers = self._with_each_sign(prompt, steps)
        return right, [position - 1 for position in answers]

    def verdict_ids(self) -> list[int]:
        wrong, right, (answer,) = self._with_each_sign((Message("user", "a"),), ["b"])
        return [wrong[answer], right[answer]]

    def _with_each_sign(
        self, prompt: Conversation, steps: Sequence[str]
    ) -> tuple[list[int], list[int], list[int]]:
        """The chat with every answer -, then +. They differ at the answers and nowhere else."""
        require_template(self.tokenizer)
        turns = [prompt[-1].content + self.separator + steps[0].strip()]
        turns += [step.strip() for step in steps[1:]]
        wrong, right = (self._chat(prompt, turns, sign) for sign in "-+")
        answers = [index for index, (a, b) in enumerate(zip(wrong, right, strict=False)) if a != b]
        if len(wrong) != len(right) or len(answers) != len(steps):
            raise CallError(
                "The chat template does not give each step's + or - a token of its own. "
                'Check "convention" and "chat_template".'
            )
        return wrong, right, answers

    def _chat(self, prompt: Conversation, turns: list[str], sign: str) -> list[int]:
        exchanges = [(Message("user", turn), Message("assistant", sign)) for turn in turns]
        messages = (*prompt[:-1], *(turn for pair in exchanges for turn in pair))
        return self._ids(self.format.chat(with_tools(messages, tools_of(prompt))))


_CONVENTIONS: dict[str, type[Convention]] = {
    "trl": TRL,
    "qwen": Qwen,
    "math-shepherd": MathShepherd,
    "rlhflow": RLHFlow,
}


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
    def convention_name(self) -> str:
        if self.options.convention is not None:
            return self.options.convention
        if self.checkpoint.architecture == QWEN_PRM:
            return "qwen"
        if self.checkpoint.head is not Head.LANGUAGE:
            return "trl"
        # Nothing in a language model's files says which convention it was trained with.
        if self.checkpoint.adapter is None and self._source.local is None:
            for name in ("math-shepherd", "rlhflow"):
                if name in self.spec.target.lower():
                    return name
        raise UsageError(
            f"{self.checkpoint.name} is a language model, with no head that rates steps. If it "
            'was trained to answer + or -, set the model option "convention" to "math-shepherd" '
            'or "rlhflow".'
        )

    @cached_property
    def convention(self) -> Convention:
        kind = _CONVENTIONS[self.convention_name]
        if kind.head is Head.LANGUAGE and self.options.label is not None:
            raise UsageError(f'The convention {self.convention_name} has no "label". Remove it.')
        return kind(self.format, self.options.separator or kind.default_separator)

    def _detected_settings(self) -> dict[str, Any]:
        return {"convention": self.convention_name, "separator": self.convention.separator}

    def identity(self) -> Any:
        return [super().identity(), self.convention_name]

    def _head(self) -> tuple[Head, None]:
        return _CONVENTIONS[self.convention_name].head, None

    def _load_networks(self, loader: Loader) -> None:
        self._verdict_ids = self.convention.verdict_ids()
        if len({*self._verdict_ids}) == 1:
            raise UsageError(f"The tokenizer of {self.spec.text} cannot tell + from -.")
        super()._load_networks(loader)
        self.causal = self.network.is_causal()

    def _encode(self, question: Question) -> Encoded:
        assert isinstance(question, RateSteps)
        if not question.steps:
            raise CallError("The solution has no steps.")
        ids, marks = self.convention.lay_out(question.prompt, question.steps)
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
