"""Reading a verdict from the probabilities of the tokens at its place in the reply."""

import math
import re
from collections.abc import Mapping, Sequence

from rmtests.core.questions import Verdict
from rmtests.models.judge.verdicts import (
    PAIR_MARK,
    SIDE,
    Mark,
    any_of,
    parse_verdict,
    select_by_pattern,
    strip_reasoning,
    winner,
)

# The likeliest tokens at one position, with their log-probabilities.
_Candidates = Sequence[tuple[str, float]]
# Each token of a reply, with its candidates.
Logprobs = Sequence[tuple[str, _Candidates]]

_DECORATION = " \t\r\n[](){}*_`\"'.:Ġ▁"
_LETTER = re.compile(r"\b[AB]\b")
_ONLY_A_LETTER = re.compile(rf"{SIDE}([AB])(?: is better)?")
_FIRST_WORD_IS_LETTER = re.compile(r"[AB]\b(?! (?!is better)[a-z])")
# The total probability that the labels need where the reply states its verdict.
_MIN_PROBABILITY = 0.01
# More is needed if it states none, or else one unlikely label could give full marks.
_MIN_PROBABILITY_UNSTATED = 0.5
# What OpenAI gives in place of a log-probability that it did not compute.
_NOT_COMPUTED = -9999.0


def read_letter(tokens: Logprobs, content: str) -> Verdict | None:
    """The likelier letter at the reply's verdict, or else at its first word."""
    text = _token_text(tokens, content)
    if PAIR_MARK.search(text):
        if (mark := select_by_pattern(PAIR_MARK, text, parse_verdict)).value is None:
            return None
        letters = list(_LETTER.finditer(text, mark.start, mark.end))
        return _likelier_letter(tokens, letters[0].start()) if len(letters) == 1 else mark.value
    start = first_word_at(text)
    if only := _ONLY_A_LETTER.fullmatch(text, start, len(text.rstrip(_DECORATION))):
        return _likelier_letter(tokens, only.start(1))
    verdict = _likelier_letter(tokens, start)
    if _FIRST_WORD_IS_LETTER.match(text, start):
        return verdict
    return verdict if {*_LETTER.findall(text, start + 1)} <= {verdict} else None


def read_mean(
    tokens: Logprobs, text: str, mark: Mark[float], labels: Mapping[str, float]
) -> float | None:
    """The mean of the labels' values, weighted by their probabilities at the verdict's `mark`.

    `text` is the reply without its reasoning. If it has no whole label and no number, as after
    max_tokens = 1, the probabilities of its first word are used.
    """
    label = re.compile(rf"(?<![\w/])(?:{any_of(labels)})(?!\w)", re.IGNORECASE)
    in_tokens = _token_text(tokens, text)
    if mark.value is None:
        if label.search(text) or re.search(r"\d", text):
            return None
        return _mean(_probabilities(tokens, first_word_at(in_tokens)), labels, "")
    in_mark = label.finditer(text, mark.start, mark.end)
    if not (matches := [each for each in in_mark if labels.get(each[0].casefold()) == mark.value]):
        return mark.value  # A rating such as 4.5 is not one of the labels.
    stated = matches[-1]
    # Counted from the end, since tokens may hold the thinking, and spell some characters as bytes.
    word = re.compile(rf"(?<!\w){re.escape(stated[0])}(?!\w)")
    from_end = len(word.findall(text, stated.start()))
    places = [found.start() for found in word.finditer(in_tokens)]
    if not 0 < from_end <= len(places):
        return None
    return _mean(_probabilities(tokens, places[-from_end]), labels, stated[0].casefold())


def first_word_at(text: str) -> int:
    return len(text) - len(text.lstrip(_DECORATION))


def _token_text(tokens: Logprobs, content: str) -> str:
    text, answer = "".join(token for token, _ in tokens), content.strip()
    # vLLM gives the tokens of the thinking too, which it has taken out of the content.
    if (offset := text.rfind(answer)) >= 0:
        text = "\n" * offset + answer
    return strip_reasoning(text)


def _probabilities(tokens: Logprobs, position: int) -> dict[str, float]:
    """The probability of each candidate for the token that covers this character."""
    found: dict[str, float] = {}
    end = 0
    for token, candidates in tokens:
        end += len(token)
        if position < end:
            for candidate, logprob in candidates:
                if logprob > _NOT_COMPUTED and (word := candidate.strip(_DECORATION)):
                    found[word] = found.get(word, 0.0) + math.exp(min(logprob, 0.0))
            break
    return found


def _likelier_letter(tokens: Logprobs, position: int) -> Verdict | None:
    found = _probabilities(tokens, position)
    a, b = found.get("A", 0.0), found.get("B", 0.0)
    return winner(a, b) if a + b >= _MIN_PROBABILITY else None


def _mean(words: Mapping[str, float], labels: Mapping[str, float], stated: str) -> float | None:
    """A token that starts several labels counts for the one that is nearest to the stated one."""
    # Many tokenizers split a number into digits, and then "1" may be the start of "10".
    has_whole_numbers = any(word.isdecimal() and len(word) > 1 for word in words)
    weights: list[tuple[float, float]] = []
    for given, probability in words.items():
        word = given.casefold()
        if word.lstrip("-").isdecimal() or word == "-":
            may_be_prefix = not has_whole_numbers
        else:
            may_be_prefix = stated.startswith(word) or (word not in labels and len(word) > 1)
        values = {
            value
            for label, value in labels.items()
            if label == word or (may_be_prefix and label.startswith(word))
        }
        if stated and values:
            values = {min(sorted(values), key=lambda value: abs(value - labels[stated]))}
        if len(values) == 1:
            weights.append((probability, values.pop()))
    total = sum(probability for probability, _ in weights)
    if total < (_MIN_PROBABILITY if stated else _MIN_PROBABILITY_UNSTATED):
        return labels.get(stated)
    mean = sum(probability * value for probability, value in weights) / total
    return min(max(mean, min(labels.values())), max(labels.values()))
