"""Finding the verdict in a judge's reply, in time linear in its length.

A mark is a piece of the reply that looks like a verdict, such as [[A]]. Every format finds its own
marks, and `select_verdict` chooses among them by one rule. A mark that is quoted, a draft or in
doubt is never the verdict. Of the others, those of the highest rank count. They must agree, and
nothing after them may say otherwise.
"""

import re
from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import filterfalse
from typing import Generic, NamedTuple, TypeVar

from rmtests.core.questions import Verdict

_Value = TypeVar("_Value")

# The tags around reasoning, in all the usual chat formats.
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
    spans, opened = [], None
    for tag in filterfalse(_is_only_mentioned, _TAG.finditer(text)):
        if not tag["opens"]:
            # If no tag opened it, the chat template did, so all text so far was reasoning.
            spans.append((opened or 0, tag.end()))
            opened = None
        elif opened is None:
            opened = tag.start()
    if opened is not None:
        spans.append((opened, len(text)))
    return _overwrite(text, spans, "\n")


def _overwrite(text: str, spans: Iterable[tuple[int, int]], filler: str) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        pieces += [text[done:start], filler * (end - max(done, start))]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _is_only_mentioned(tag: re.Match[str]) -> bool:
    """Whether a sentence talks about the tag, as in "it has no <think> block"."""
    text, before = tag.string, max(0, tag.start() - 2)
    return bool(
        _OPEN_QUOTE.match(text, before, tag.start())
        or _CALLED_A_TAG.match(text, tag.end())
        or (tag["opens"] and _IN_A_SENTENCE.match(text, before))
    )


class Mark(NamedTuple, Generic[_Value]):
    start: int
    end: int
    # None if the mark has the form of a verdict, but not an allowed value.
    value: _Value | None


class _Rank(IntEnum):
    IGNORED = 0
    PLAIN = 1
    LABELLED = 2
    FINAL = 3


# How many characters before a mark are read. Every repeat below is bounded, for linear time.
_WINDOW = 200
_PADDING = " \t\r\n*_#$.`"
_GAP = r"[\s*_#\"'{>-]{0,9}"
_NOUN = r"(?:verdict|judge?ment|decision|rating|score|grade|winner|result)"
_CLAUSE = rf"(?:\A|[,;.!?\n]){_GAP}(?:(?:so|but|and|thus|hence|therefore) )?"
_LABEL = (
    rf"{_CLAUSE}(?:(?:my |our |the )?(?P<final>final) (?:{_NOUN}|(?P<answer>answer))"
    rf"|(?:my |our )?(?:overall )?{_NOUN})[*_\"]{{0,3}}(?: is\b|:|(?=\n)|\Z)"
)
_LABELLED = re.compile(_LABEL, re.IGNORECASE)
_CORRECTED = re.compile(
    rf"(?i){_CLAUSE}(?:final|no:|correction:|in the end|on reflection)[:,\s*]{{0,9}}\Z"
)
_REPORTED = re.compile(
    r"(?i)\b(?:says?|said|writes?|wrote|contains?|includes?|claims?|demands?|asks for"
    r"|(?:ends?|closes?) with|the (?:output|text|string))[\s:,*\[(]{0,9}"
    rf"(?:(?:final )?{_NOUN}[\s:*\[(]{{1,9}})?\Z|\bnot\Z"
)
_FIRST_PERSON = re.compile(
    r"(?i)\bI(?:'d|'ll| would| will| must)? (?:say|close with|end with)[\s:,*]*\Z"
)
_DRAFT = re.compile(
    rf"(?i){_CLAUSE}(?:my |first )?draft\b|\b(?:at first|initially|tentative|preliminary"
    rf"|provisional|(?:first|initial|draft) (?:thought|impression|guess|{_NOUN}))"
)
_IN_DOUBT = re.compile(r"[*\"]{0,3}(?:\?| if\b)")
_SENTENCE_END = re.compile(r"[.!?](?:\s|\Z)|[^:\s*][ *]{0,9}\r?\n")
_QUOTE = re.compile(
    r'(?<!\w)"(?=\S)[^"]{1,2000}"|(?<!\w)\'(?=\S)[^\'\n]{1,200}\'(?!\w)|“[^“”]{1,2000}”'
    r"|\u2018[^\u2018\u2019]{1,200}\u2019|«[^«»]{1,2000}»|「[^「」]{1,2000}」"
    r"|```[^`]{1,9000}```|`[^`\n]{1,200}`|^ {0,3}>.*",
    re.MULTILINE,
)
_SIDE_NOUN = r"(?:response|assistant|output)"
# A verdict in plain words, as in "Final judgment: B", "Rating: 2" and "B is better."
_RESTATED = re.compile(
    rf"(?i){_LABEL}[\s:*_\"(\[]{{1,9}}(?:a (?=tie\b))?(?:{_SIDE_NOUN} \(?)?"
    rf"(?P<word>[AB] ?[<=>]{{1,2}} ?[AB]\b|[AB] and (?:{_SIDE_NOUN} )?[AB]\b"
    r"|-?[0-9]{1,9}\.[0-9]{1,17}|-?\w{1,40})"
    r"(?P<alone>[*\")\]]{0,4}(?:[.!\n]|\Z))?(?P<wins> is (?:\w{1,20} )?better| wins)?"
    r"|\b(?P<better>(?-i:[AB])) is (?:the )?better(?: one| response)?[*]{0,2}(?:[.!\n]|\Z)"
)


def select_verdict(
    text: str,
    marks: Iterable[Mark[_Value]],
    parse: Callable[[str], _Value | None],
    *,
    last_wins: bool = False,
) -> Mark[_Value]:
    """The mark that gives the verdict. Its value is None if the reply leaves any doubt.

    `parse` reads a bare word. With `last_wins`, a mark that ends the reply outranks plain ones.
    """
    found = sorted(marks, key=lambda mark: mark.start)
    # A mark's own quotes and letters must not be read as the judge's prose.
    masked = _overwrite(text, ((mark.start, mark.end) for mark in found), "%")
    ranks = list(_ranks(text, masked, found))
    if last_wins and found and ranks[-1] and _is_at_end(text, found[-1].end):
        ranks[-1] = max(ranks[-1], _Rank.LABELLED)
    if not (top := max(ranks, default=_Rank.IGNORED)):
        return Mark(0, 0, None)
    # Even a later mark that looks quoted casts doubt: it may be a correction.
    first, *later = found[ranks.index(top) :]
    last = max(mark.end for mark, rank in zip(found, ranks, strict=True) if rank)
    values = {
        first.value,
        *(mark.value for mark in later),
        *_restated_verdicts(masked[first.end :], parse, last - first.end),
    }
    return first if len(values) == 1 else Mark(0, 0, None)


def _ranks(text: str, masked: str, marks: Sequence[Mark[_Value]]) -> Iterator[_Rank]:
    quotes = [quote.span() for quote in _QUOTE.finditer(masked)] if marks else []
    previous_end = 0
    for mark in marks:
        position = bisect(quotes, (mark.start, len(text)))
        if position and mark.start < quotes[position - 1][1]:
            yield _rank_in_quotes(text, *quotes[position - 1], mark)
        else:
            yield _rank(text, _words_before(text, previous_end, mark.start), mark)
        previous_end = mark.end


def _rank(text: str, lead: str, mark: Mark[_Value]) -> _Rank:
    reported = _REPORTED.search(lead) and not _FIRST_PERSON.search(lead)
    if reported or _DRAFT.search(lead.rpartition(" but ")[2]) or _IN_DOUBT.match(text, mark.end):
        return _Rank.IGNORED
    label = _LABELLED.search(lead)
    # What a colon introduces may be a quotation, label and all.
    if label and ":" in lead[: label.start()]:
        return _Rank.PLAIN
    if (label and label["final"]) or _CORRECTED.search(lead):
        return _Rank.FINAL
    return _Rank.LABELLED if label else _Rank.PLAIN


def _rank_in_quotes(text: str, start: int, end: int, mark: Mark[_Value]) -> _Rank:
    """A quoted mark is the judge's own only after a label, or alone at the reply's end."""
    if text[start] in " >":
        return _Rank.IGNORED
    lead = _words_before(text, 0, start)
    inside = _rank(text, _words_before(text, start + 1, mark.start), mark)
    if any(_is_at_end(lead, label.end(), ":") for label in _LABELLED.finditer(lead)):
        return inside and _rank(text, lead, mark)
    alone = not lead.strip(_PADDING) and _is_at_end(text, end)
    return min(inside, _Rank.PLAIN) if alone else _Rank.IGNORED


def _words_before(text: str, earliest: int, start: int) -> str:
    """The words of a mark's sentence that come before it."""
    before = text[max(earliest, start - _WINDOW) : start].rstrip()
    return _SENTENCE_END.split(before)[-1].lstrip()


def _is_at_end(text: str, end: int, also: str = "") -> bool:
    return len(text) - end < _WINDOW and not text[end:].strip(_PADDING + also)


def _restated_verdicts(
    text: str, parse: Callable[[str], _Value | None], last_mark_end: int
) -> Iterator[_Value | None]:
    """The verdicts that are given in plain words after the first mark."""
    for found in _RESTATED.finditer(text):
        value = parse(found["word"] or found["better"])
        if found.start() < last_mark_end:
            # The judge went on to repeat its mark, so only a whole, other verdict casts doubt.
            if value is not None and (found["alone"] or found["wins"] or found["better"]):
                yield value
        # A final answer that is no verdict is the judge's own answer to the question.
        elif value is not None or (found["final"] and found["alone"] and not found["answer"]):
            yield value


# The built-in formats.
SIDE = r"(?:(?:Response|Assistant|Output|Answer) )?"
_VERDICT = re.compile(rf"{SIDE}([AB])(?: ?(>>?|<<?|=) ?(?!\1)[AB])?")
_NUMBER = r"[-+]?[0-9]{1,9}(?:\.[0-9]{1,17})?"
_RATING = re.compile(rf"({_NUMBER})(?: ?/ ?({_NUMBER}))?")
# MT-Bench's double brackets, and Prometheus's [RESULT]. Any word in them is a mark, so that a
# verdict that we do not know still cancels an earlier one.
_MARK = r"\[\[ ?\*{{0,2}}({0})\*{{0,2}} ?\]\]|\[RESULT\][\s:*(]{{0,9}}({1})(?![\w/]|[-.,][0-9])"
PAIR_MARK = re.compile(
    _MARK.format(r"[A-Z][A-Za-z <>=]{0,30}?|tie", rf"{SIDE}[A-Za-z]{{1,9}}(?! or | and )")
)
_RATING_MARK = re.compile(_MARK.format(_RATING.pattern, _RATING.pattern + "(?! or | to )"))
_BOX = re.compile(r"\\boxed(?: ?\{((?:[^{}]|\{[^{}]{0,50}\}){0,100})\})?")
_LATEX = re.compile(r"\\(?:text|textbf|mathbf|mathrm|[,;! ])|[{}$]")
_INDEX = re.compile(r"-?[0-9]{1,9}")
_TWO_SCORES = re.compile(rf"\(?\s*({_NUMBER})\s*,\s*({_NUMBER})\s*\)?")


def parse_verdict(word: str) -> Verdict | None:
    if word.casefold() == "tie" or word == "C":
        return "tie"
    if (found := _VERDICT.fullmatch(word)) is None:
        return None
    if found[2] == "=":
        return "tie"
    named_wins = found[2] not in ("<", "<<")
    return "A" if (found[1] == "A") == named_wins else "B"


def parse_rating(word: str, lowest: float, highest: float) -> float | None:
    found = _RATING.fullmatch(word)
    if found is None or (found[2] and float(found[2]) != highest):
        return None
    return float(found[1]) if lowest <= float(found[1]) <= highest else None


def read_verdict(text: str) -> Verdict | None:
    return select_by_pattern(PAIR_MARK, strip_reasoning(text), parse_verdict).value


def read_rating(text: str, lowest: float, highest: float) -> float | None:
    return rating_mark(strip_reasoning(text), lowest, highest).value


def rating_mark(text: str, lowest: float, highest: float) -> Mark[float]:
    return select_by_pattern(_RATING_MARK, text, lambda word: parse_rating(word, lowest, highest))


def read_first_error(text: str, steps: int) -> int | None:
    def parse_index(word: str) -> int | None:
        return int(word) if _INDEX.fullmatch(word) and -1 <= int(word) < steps else None

    return _read_boxed(strip_reasoning(text), parse_index)


def read_two_scores(text: str) -> Verdict | None:
    def parse_scores(word: str) -> Verdict | None:
        found = _TWO_SCORES.fullmatch(word)
        return found and winner(float(found[1]), float(found[2]))

    return _read_boxed(strip_reasoning(text), parse_scores)


def select_by_pattern(
    pattern: re.Pattern[str], text: str, parse: Callable[[str], _Value | None]
) -> Mark[_Value]:
    marks = (
        Mark(*found.span(), parse(next(filter(None, found.groups()))))
        for found in pattern.finditer(text)
    )
    return select_verdict(text, marks, parse)


def _read_boxed(text: str, parse: Callable[[str], _Value | None]) -> _Value | None:
    """Reasoning about maths boxes its results, so the box that closes the reply counts."""
    marks = [
        Mark(*box.span(), parse(_LATEX.sub("", box[1] or "").replace("−", "-").strip()))
        for box in _BOX.finditer(text)
    ]
    # A box that could be no verdict is a result, unless it is the last.
    possible = [mark for mark in marks[:-1] if mark.value is not None] + marks[-1:]
    return select_verdict(text, possible, parse, last_wins=True).value


def winner(a: float, b: float) -> Verdict:
    return "tie" if a == b else "A" if a > b else "B"


# Finding the words of `verdict_labels` in free text.
_FLAGS = re.IGNORECASE | re.MULTILINE
_OPENING = r"[ *_\"'`(]{0,9}"
_CLOSING = r"[ *_\"'`)]{0,9}"
# A tag or an arrow may frame a label, but the > and < of "A>B" do not.
_CLAUSE_START = r"(?:^|[.!?]\s|[:\[\]]|<[^<>\n]{1,80}>|(?:[-=]|^>?)>)"
_CLAUSE_END = rf"(?={_CLOSING}(?:$|[.,!](?![0-9])|[;\]\r]|<[/|]|<\w\w))"
_STATEMENT_START = (
    r"(?:^|[.!?:]\s|, (?=so |therefore ))[ *_]{0,9}"
    r"(?:(?:so|thus|hence|therefore|overall|in conclusion),? )?"
)
_STATEMENT_END = rf"(?={_CLOSING}(?:\r?$|[.!](?![0-9])|,? (?:because|since) ))"
_VERDICT_NOUN = r"(?:verdict|judge?ment|decision|grade)"
_ANSWER_NOUN = (
    r"(?:(?:student|candidate|model|assistant)(?:['\u2019]s)? (?:final )?|given |submitted )?"
    r"(?:answer|response|solution|submission|candidate)"
)
# "The answer is no" may be the judge's own answer to the question in the data.
_MAY_BE_AN_ANSWER = re.compile(r"yes|no|true|false|\w|[-+.\d]+")
_CONTRAST = r"\b(?:but|however|(?:al)?though|yet|except|unfortunately|nevertheless|nonetheless)\b"
_REVERSAL = re.compile(rf"{_CONTRAST}|\b(?:wait|actually|on reflection)\b", _FLAGS)
# A label that only opens its sentence, and the rest of that sentence.
_OPENS_A_SENTENCE = re.compile(rf"{_CLOSING}[,;]((?:[^.!?\n]|\.\S)*)")
_ANNOUNCED = re.compile(r"[:\[>][\s*_\"'`(]{0,9}\Z")
_CONTRASTING_CONCLUSION = re.compile(
    rf"{_CONTRAST}(?:[^.!?\n]|\.\S){{0,200}}?\b(?:is|are|was) (?:(?:still|simply|clearly) )?"
    rf"(?P<not>not )?(?P<word>correct|incorrect|wrong){_CLAUSE_END}",
    _FLAGS,
)


def read_label(
    text: str, labels: Collection[str], parse: Callable[[str], _Value | None], best: float | None
) -> Mark[_Value]:
    """A label that stands alone, or else one in a sentence such as "The answer is incorrect".

    `best` is the highest score that a label means, or None if the question is about a pair.
    """
    alone = rf"{_CLAUSE_START}{_OPENING}(?P<mark>(?P<word>{any_of(labels)})){_CLAUSE_END}"
    lone = list(re.finditer(alone, text, _FLAGS))
    matches = lone or _stated_labels(text, labels, is_pair=best is None)
    marks = [Mark(*found.span("mark"), parse(found["word"])) for found in matches]
    mark = select_verdict(text, marks, parse)
    rest = text[mark.end :]
    closing = re.findall(rf"(?<!\w)(not )?({any_of(labels)}){_CLAUSE_END}", rest, _FLAGS)
    # "Incorrect. It is not correct." agrees with itself, and "Correct. Not correct." does not.
    in_doubt = any((parse(later) == mark.value) == bool(negated) for negated, later in closing)
    if not lone:
        in_doubt |= bool(_REVERSAL.search(rest))
    elif best is not None and not _ANNOUNCED.search(text[max(0, mark.start - 10) : mark.start]):
        in_doubt |= _is_retracted(rest, passes=mark.value == best)
    return Mark(0, 0, None) if in_doubt else mark


def _stated_labels(text: str, labels: Collection[str], *, is_pair: bool) -> list[re.Match[str]]:
    grades = [] if is_pair else [word for word in labels if not _MAY_BE_AN_ANSWER.fullmatch(word)]
    patterns = (
        rf"{_STATEMENT_START}(?P<mark>(?:the|this|my) (?:final )?{subject} is {_OPENING}"
        rf"(?P<word>{any_of(words)})){_STATEMENT_END}"
        for subject, words in ((_VERDICT_NOUN, labels), (_ANSWER_NOUN, grades))
        if words
    )
    return [found for pattern in patterns for found in re.finditer(pattern, text, _FLAGS)]


def _is_retracted(rest: str, *, passes: bool) -> bool:
    """Whether a label only concedes a point, as in "Yes, it shows work, but the sum is wrong"."""
    sentence = _OPENS_A_SENTENCE.match(rest)
    if sentence and re.search(_CONTRAST, sentence[1], _FLAGS):
        return True
    # A later "however" is mostly a side remark, so it counts only with the opposite conclusion.
    return any(
        ((found["word"].casefold() == "correct") != bool(found["not"])) != passes
        for found in _CONTRASTING_CONCLUSION.finditer(rest)
    )


def any_of(words: Collection[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
