"""A prompt and its response as the text and tokens that TRL's trainers make of them.

An input over the model's limit is truncated so that the response survives.
"""

import re
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rmtests.core.errors import UsageError
from rmtests.core.messages import (
    REASONING_FIELDS,
    Conversation,
    Message,
    as_messages,
    prompt_text,
    tools_of,
    user_turn,
    with_tools,
)
from rmtests.core.questions import Context
from rmtests.core.text import common_prefix_length, common_suffix_length
from rmtests.models.base import CallError
from rmtests.models.local.checkpoint import loading, require, summary

Layout = Literal["chat", "pair", "plain"]
# The column from which TRL's trainers take a row's template variables, such as `enable_thinking`.
TEMPLATE_COLUMN = "chat_template_kwargs"
_TEXT_FIELDS = (*REASONING_FIELDS, "tool_plan", "refusal")
_TOOL_FIELDS = ("tool_calls", "tool_responses")
# Stands in for a text, to show which tokens around it are the template's.
PLACEHOLDER = "§"
# However long the response is, the prompt keeps this part of the limit: without any of the
# question, a score would mean nothing.
_MIN_PROMPT_FRACTION = 1 / 4
NO_TOKENIZER = (
    "has no tokenizer files. Save the tokenizer there with save_pretrained, or name the one used "
    'in training with the model option "tokenizer".'
)


def template_columns(context: Context) -> dict[str, Any]:
    """The columns of a row that a chat template reads."""
    variables = context.columns.get(TEMPLATE_COLUMN)
    return {TEMPLATE_COLUMN: variables} if variables else {}


def load_tokenizer(
    name_or_folder: str | Path, start: Path = Path(), *, trust_remote_code: bool = False
) -> Any:
    """Load from a folder, relative to `start`, or else from the Hub. Needs no torch."""
    if (folder := start / Path(name_or_folder).expanduser()).is_dir():
        name_or_folder = folder
    what = f"The tokenizer of {name_or_folder}"
    require(what, "transformers")
    with loading(what):
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(
            str(name_or_folder), trust_remote_code=trust_remote_code
        )
    # Given only a config.json, transformers makes up a tokenizer that knows no words.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise UsageError(f"{name_or_folder} {NO_TOKENIZER}")
    return tokenizer


def token_ids(tokenizer: Any, text: str) -> list[int]:
    """The text's own tokens, with no special token added."""
    return list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def layout_of(tokenizer: Any) -> Layout:
    """A chat template where there is one, a text pair for an encoder, else plain text."""
    if tokenizer.chat_template:
        return "chat"
    return "pair" if tokenizer.sep_token and tokenizer.cls_token else "plain"


@dataclass(frozen=True)
class Format:
    """One way to turn a conversation into tokens."""

    tokenizer: Any
    layout: Layout
    # None is TRL's rule: plain text is closed with EOS, and a template is left as it is.
    add_eos: bool | None = None
    # OpenRLHF's trainer adds no BOS, drops closing line breaks, and puts a space before EOS.
    openrlhf: bool = False
    variables: Mapping[str, Any] = field(default_factory=dict)
    _omitted: set[str] = field(default_factory=set, compare=False)

    @classmethod
    def of(cls, tokenizer: Any, layout: Layout | None, add_eos: bool | None) -> "Format":
        """The format that the user's options ask for, if the tokenizer can give it."""
        layout = layout or layout_of(tokenizer)
        if add_eos and (layout == "pair" or not tokenizer.eos_token):
            cause = "the input is a text pair" if layout == "pair" else "there is no EOS token"
            raise UsageError(f'"add_eos" cannot be used, because {cause}. Remove it.')
        return cls(tokenizer, layout, add_eos)

    def as_in_openrlhf(self) -> "Format":
        return self if self.layout == "pair" else replace(self, add_eos=True, openrlhf=True)

    def for_row(self, context: Context) -> "Format":
        """This format with the row's own template variables, if it has any."""
        variables = context.columns.get(TEMPLATE_COLUMN)
        return replace(self, variables=variables) if variables else self

    def text(self, prompt: Conversation, response: str) -> str:
        """The text with every special token written out, so a server must add none of its own.

        A template that refuses it raises `CallError`. No text can carry a pair's segment ids.
        """
        texts = self._texts(prompt, response)
        if self.layout == "chat" or self.openrlhf:
            return texts[0]
        # A placeholder for each text shows where the tokenizer puts its own tokens.
        frame = self.tokenizer(*["a"] * len(texts), return_special_tokens_mask=True)
        pieces, remaining, in_text = [], list(texts), False
        for token, special in zip(frame["input_ids"], frame["special_tokens_mask"], strict=True):
            if special:
                pieces.append(self.tokenizer.convert_ids_to_tokens(token))
            elif not in_text:
                pieces.append(remaining.pop(0))
            in_text = not special
        return "".join(pieces + remaining)

    def encode(self, prompt: Conversation, response: str) -> tuple[list[int], list[int]]:
        """The token ids, and the segment ids of a pair if the model takes them."""
        return self._tokenize(*self._texts(prompt, response))

    def prompt_ids(self, prompt: Conversation) -> list[int]:
        """The tokens from which a language model would go on to write the response."""
        if self.layout == "chat":
            text = self._render(as_messages(prompt), tools_of(prompt), add_generation_prompt=True)
        else:
            text = prompt_text(prompt)
        return self._tokenize(text)[0]

    def chat(self, prompt: Conversation, response: str | None = None) -> str:
        """The chat template's text. Whatever the template leaves out is noted for `notices`."""
        messages, tools = as_messages(prompt, response), tools_of(prompt)
        text = self._render(messages, tools)
        if tools or len(messages) > 2 or len(messages[-1]) > 2:
            with suppress(CallError):
                self._omitted.update(self._omitted_parts(messages, tools))
        return text

    def notices(self) -> list[str]:
        """A warning if the template left out parts of the conversations so far."""
        if not self._omitted:
            return []
        return [
            "The chat template leaves out some or all of the data's "
            f"{', '.join(sorted(self._omitted))}, so the model did not see them. If it was trained "
            "to see them, use the template that it was trained with."
        ]

    def _render(self, messages: list[Any], tools: list[Any] | None, **options: Any) -> str:
        if not self.tokenizer.chat_template:
            raise UsageError(
                "This format needs a chat template, and the tokenizer has none. Name the Jinja "
                'file used in training with the model option "chat_template".'
            )
        try:
            apply = self.tokenizer.apply_chat_template
            # A row may set variables, but never the template itself.
            options |= {"tools": tools, "tokenize": False, "chat_template": None}
            return str(apply(messages, **options, **self.variables))
        except Exception as error:
            reason = f"The chat template refused the conversation. {summary(error)}"
            raise CallError(reason) from error

    def _texts(self, prompt: Conversation, response: str) -> tuple[str, ...]:
        if self.layout == "pair":
            return prompt_text(prompt), str(response)
        if self.layout == "plain":
            text = prompt_text(prompt) + response
            return (text if self.add_eos is False else self._with_eos(text),)
        text = self.chat(prompt, response)
        return (self._with_eos(text) if self.add_eos else text,)

    def _with_eos(self, text: str) -> str:
        if self.layout == "chat" or self.openrlhf:
            text = text.rstrip("\n")
        eos = self.tokenizer.eos_token or ""
        return text if text.endswith(eos) else text + (" " if self.openrlhf else "") + eos

    def _tokenize(self, *texts: str) -> tuple[list[int], list[int]]:
        # As a batch of one: alone, an empty second text would be taken for no second text.
        batch = self.tokenizer(
            *([text] for text in texts),
            # A template writes its own BOS.
            add_special_tokens=self.layout != "chat" and not self.openrlhf,
            return_attention_mask=False,
            verbose=False,
        )
        has_types = self.layout == "pair" and "token_type_ids" in batch
        return batch["input_ids"][0], batch["token_type_ids"][0] if has_types else []

    def _omitted_parts(self, messages: list[Any], tools: list[Any] | None) -> set[str]:
        """The kinds of part that the template leaves out, found by adding a marker to each part."""
        messages, tools = deepcopy((messages, tools))
        kinds: list[str] = []

        def mark(part: Any, key: str, kind: str) -> None:
            if isinstance(part, dict) and isinstance(text := part.get(key), str) and text.strip():
                part[key] += f"RMTESTS{len(kinds)}X"
                kinds.append(kind)

        for message in messages:
            mark(message, "content", f"{message['role']} messages")
            for key in _TEXT_FIELDS:
                mark(message, key, key)
        lists = [(key, message.get(key)) for message in messages for key in _TOOL_FIELDS]
        for kind, entries in [("tools", tools), *lists]:
            for entry in entries or ():
                if isinstance(entry, dict):
                    mark(entry.get("function") or entry, "name", kind)
        shown = set(map(int, re.findall(r"RMTESTS(\d+)X", self._render(messages, tools))))
        return {kind for number, kind in enumerate(kinds) if number not in shown}


@dataclass(frozen=True, slots=True)
class Encoded:
    """All that the network sees of a question."""

    # Kept for a whole benchmark, so an `array`: a list would take nine times the memory.
    ids: Sequence[int]
    # A text pair's segment ids.
    types: Sequence[int] = ()
    # Where to read: the response's first token, or each step's last.
    marks: tuple[int, ...] = ()
    truncated: bool = False


def encode_response(
    form: Format, prompt: Conversation, response: str, limit: int, *, mark_start: bool = False
) -> Encoded:
    """An input over the limit loses the start of its prompt, and then the end of its response."""
    ids, types = form.encode(prompt, response)
    start = common_prefix_length(ids, form.prompt_ids(prompt)) if mark_start else 0
    cuts = _ranges_to_cut(form, prompt, ids, limit) if len(ids) > limit else []
    for cut in reversed(cuts):
        del ids[cut.start : cut.stop], types[cut.start : cut.stop]
        start -= len(range(cut.start, min(cut.stop, start)))
    return Encoded(array("i", ids), bytes(types), (start,) if mark_start else (), bool(cuts))


def _ranges_to_cut(form: Format, prompt: Conversation, ids: list[int], limit: int) -> list[range]:
    """The tokens to drop. BOS, the markers before the response and the closing tokens stay."""
    unanswered = form.encode(prompt, PLACEHOLDER)[0]
    response_start = common_prefix_length(ids, unanswered)
    response_end = max(response_start, len(ids) - common_suffix_length(ids, unanswered))
    frame = _empty_conversation_ids(form, prompt, limit)
    prompt_start = min(common_prefix_length(ids, frame), response_start)
    prompt_end = min(len(unanswered) - common_suffix_length(unanswered, frame), response_start)

    in_prompt, in_response = max(0, prompt_end - prompt_start), response_end - response_start
    room = limit - (len(ids) - in_prompt - in_response)
    if room < 2:
        raise CallError(
            f'The template alone fills the limit of {limit} tokens. Set a higher "max_length".'
        )
    prompt_kept = min(in_prompt, max(room - in_response, int(room * _MIN_PROMPT_FRACTION)))
    return [
        range(prompt_start, prompt_start + in_prompt - prompt_kept),
        range(min(response_start + room - prompt_kept, response_end), response_end),
    ]


def _empty_conversation_ids(form: Format, prompt: Conversation, limit: int) -> list[int]:
    """The tokens of an empty conversation, with its system message and tools if they are short."""
    system = (Message("system", prompt[0].content),) if prompt[0].role == "system" else ()
    empty = user_turn(PLACEHOLDER)
    for kept in (with_tools((*system, *empty), tools_of(prompt)), (*system, *empty)):
        frame = form.encode(kept, PLACEHOLDER)[0]
        if len(frame) <= limit * _MIN_PROMPT_FRACTION or kept == empty:
            return frame
    return form.encode((Message("system", PLACEHOLDER), *empty), PLACEHOLDER)[0]
