"""Telling a model's reasoning from its answer, by the tags of all the usual chat formats."""

import re

_NAME = r"(?:\w{1,9}:)?(?:think|thinking|thought)"
_OPENS = (
    rf"<{_NAME}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>|<\|channel>"
    # gpt-oss, with its special tokens and with them stripped.
    r"|<\|channel\|>(?:analysis|commentary)|\Aanalysis(?=[A-Z])"
)
_CLOSES = (
    rf"</{_NAME}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>"
    r"|<\|channel\|>final(?:<\|message\|>)?|assistantfinal"
)
_TAG = re.compile(f"(?P<opens>{_OPENS})|{_CLOSES}")
_OPEN_QUOTE = re.compile(r"[\s(][`\"'“]\Z")
_CALLED_A_TAG = re.compile(r"[`\"'”]? (?:tag|token|marker|block)s?\b")
_IN_A_SENTENCE = re.compile(r"[a-z] [<\[][\w|]{1,20}[>\]](?:[.,]| [a-z])")


def strip_reasoning(text: str) -> str:
    """The text with its reasoning turned into line breaks, so that all else keeps its position."""
    pieces: list[str] = []
    done, thinking = 0, False
    for tag in _TAG.finditer(text):
        if _is_only_mentioned(tag) or (thinking and tag["opens"]):
            continue
        if tag["opens"]:
            pieces.append(text[done : tag.start()])
            done = tag.start()
        else:
            if thinking:
                pieces.append("\n" * (tag.end() - done))
            else:
                # The chat template wrote the opening tag, so all so far was thinking.
                pieces.clear()
            done = tag.end()
        thinking = bool(tag["opens"])
    rest = "\n" * (len(text) - done) if thinking else text[done:]
    return "".join([*pieces, rest]).rjust(len(text), "\n")


def _is_only_mentioned(tag: re.Match[str]) -> bool:
    """Whether a sentence talks about the tag, as in "it has no <think> block"."""
    text, before = tag.string, max(0, tag.start() - 2)
    return bool(
        _OPEN_QUOTE.match(text, before, tag.start())
        or _CALLED_A_TAG.match(text, tag.end())
        or (tag["opens"] and _IN_A_SENTENCE.match(text, before))
    )
