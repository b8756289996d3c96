"""From a judge's stored reply to an answer, with advice if the reply cannot be read."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import dropwhile, islice, pairwise
from statistics import fmean
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.questions import Answer, Compare, FindError, Question, value_of
from rmtests.core.text import printable
from rmtests.models.judge import logprobs, verdicts
from rmtests.models.judge.prompts import CRITERION, MAX_RATING_STEPS, JudgeOptions, Prompts, Task
from rmtests.models.judge.verdicts import Mark, read_label, select_verdict, strip_reasoning

_OBJECT = re.compile(r'\{\s{0,99}"')
_MAX_OBJECTS = 200
# Parts of the names of verdict fields, the likeliest first.
_HINTS = "verdict winner pass correct label decision judg grade score rating result better"
_NOT_A_VERDICT = re.compile(r"reason|expla|rationale|analysis|critique|feedback|justif|confidence")
_MAX_GUESSED_OBJECTS, _MAX_DEPTH = 50, 5
_OPPOSITES = (("pass", "fail"), ("passed", "failed"), ("yes", "no"), ("correct", "incorrect"))


def _json_objects(text: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """The outermost objects in a text, with their places. One that is not valid JSON is empty."""
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_conflicts)
    end = 0
    while opening := _OBJECT.search(text, end):
        try:
            value, end = decoder.raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            value, end = {}, max(error.pos, opening.end())
        except (ValueError, RecursionError):
            value, end = {}, len(text)
        yield opening.start(), end, value


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    return fields | {name: None for name, value in pairs if fields[name] != value}


def _field_values(text: str, path: str, criterion: str) -> list[tuple[int, int, str]]:
    """The start, the end and the field's value of each JSON object in a text."""
    objects = list(islice(_json_objects(text), _MAX_OBJECTS + 1))
    # The field's name outside valid JSON is a verdict that cannot be read.
    last = path.rpartition(".")[2].replace(CRITERION, criterion)
    name = re.compile(rf"[\"']{re.escape(last)}[\"']\s{{0,9}}:")
    valid = [(0, 0), *((start, end) for start, end, value in objects if value), (len(text), 0)]
    stray = any(name.search(text, a[1], b[0]) for a, b in pairwise(valid))
    if stray or len(objects) > _MAX_OBJECTS:
        return []
    words = [(start, end, _value_at(value, path, criterion)) for start, end, value in objects]
    # JSON that comes before the verdict's is part of the reasoning.
    return list(dropwhile(lambda found: not found[2], words))


def _value_at(value: Any, path: str, criterion: str) -> str:
    for name in [path] if path in value else path.split("."):
        if CRITERION in name:
            found = _find_named(value, name.replace(CRITERION, criterion))
        elif isinstance(value, list):
            found = [item for index, item in enumerate(value) if str(index) == name]
        else:
            found = [value[name]] if isinstance(value, dict) and name in value else []
        if len(found) != 1:
            return ""
        (value,) = found
    if isinstance(value, float):
        return f"{value:.15f}".rstrip("0").rstrip(".")
    return value if isinstance(value, str) else json.dumps(value)


def _find_named(container: Any, name: str) -> list[Any]:
    """The values under this name: an object's fields, or a list's objects that hold the name."""

    def folded(text: str) -> str:
        return re.sub(r"[\s_-]+", " ", text).strip().casefold()

    wanted = folded(name)
    if isinstance(container, dict):
        return [value for key, value in container.items() if folded(key) == wanted]
    items = [i for i in container if isinstance(i, dict)] if isinstance(container, list) else []
    return [item for item in items if folded(_name_of(item)) == wanted]


def _name_of(item: dict[str, Any]) -> str:
    names = (*map(item.get, ("criterion", "name")), *item.values())
    return next((name for name in names if isinstance(name, str)), "")


def _value_span(text: str, mark: Mark[float], path: str, criterion: str) -> Mark[float]:
    """Narrow the mark of a JSON object to the field's value, by nulling each candidate in turn."""
    source = text[mark.start : mark.end]

    def field(json_text: str) -> str:
        return next((_value_at(v, path, criterion) for *_, v in _json_objects(json_text)), "")

    word = field(source).strip()
    for found in islice(
        re.finditer(rf'(?<=[:,\[])\s*("?){re.escape(word)}\1', source), _MAX_OBJECTS
    ):
        if field(f"{source[: found.start()]}null{source[found.end() :]}") == "null":
            return Mark(mark.start + found.start(), mark.start + found.end(), mark.value)
    return Mark(0, 0, mark.value)


def _pattern_values(text: str, pattern: str, seconds: float) -> list[tuple[int, int, str]]:
    """The start, the end and the group of each match. May raise `TimeoutError`."""
    import regex  # Unlike `re`, it takes a timeout.

    # Strip the blanked reasoning, so that ^ and $ match at the reply's first and last word.
    offset = len(text) - len(text.lstrip())
    matches = regex.finditer(pattern, text.strip(), timeout=seconds)
    return [(offset + each.start(), offset + each.end(), each[1]) for each in matches if each[1]]


def guess_verdict_field(text: str) -> str | None:
    """The likeliest `verdict_field`, from a reply, or from a prompt that shows its JSON."""
    objects = islice(_json_objects(text), _MAX_GUESSED_OBJECTS)
    paths = [path for _, _, value in objects if "role" not in value for path in _paths(value)]
    # A prompt's example is often no valid JSON, as in {"pass": true or false}.
    paths = paths or re.findall(r'"(\w{1,40})\\?"\s{0,9}:(?!\s{0,9}\{)', text)
    names = {path: path.rpartition(".")[2].lower() for path in paths}
    possible = [path for path, name in names.items() if not _NOT_A_VERDICT.search(name)]
    likely = (path for word in _HINTS.split() for path in possible if word in names[path])
    return next(likely, possible[0] if len(possible) == 1 else None)


def guess_verdict_labels(text: str, field: str) -> dict[str, int] | None:
    """`verdict_labels`, if the field is shown with a plain word for pass or fail."""
    words = set(re.findall(r"[a-z]+", _shown_value(text, field).lower())) - {"or"}
    pair = next((pair for pair in _OPPOSITES if words and words <= {*pair}), None)
    return pair and {pair[0]: 1, pair[1]: 0}


def _shown_value(text: str, field: str) -> str:
    """The text after the field's name, such as `true or false`."""
    name = re.escape(field.rpartition(".")[2])
    found = re.search(rf'"{name}"\s{{0,9}}:\s{{0,9}}([^,}}\n]{{0,200}})', text)
    return found[1] if found else ""


def _paths(value: dict[str, Any], parents: tuple[str, ...] = ()) -> Iterator[str]:
    for name, item in value.items():
        if isinstance(item, dict) and len(parents) < _MAX_DEPTH:
            yield from _paths(item, (*parents, name))
        else:
            yield ".".join((*parents, name))


def verdict_field_advice(text: str, field: str) -> str:
    """A sentence that names the option which a field of words or ratings also needs, if any."""
    value = _shown_value(text, field)
    if re.match(r'"(?!(?:[AB]|tie|true|false)")', value):
        return " Say what each word means with verdict_labels, as in {pass = 1, fail = 0}."
    return " If it is a rating, set scale too." if re.search(r"\d", value) else ""


CUT = "The reply was cut off before its verdict. Raise the model option max_tokens."
_FOR_A_SMALL_JUDGE = 'For a small judge, set the model option verdict = "logprobs".'
CUT_PAIR = f"{CUT} {_FOR_A_SMALL_JUDGE}"
REFUSED = "The judge refused to answer, or a content filter blocked it. Try another judge."
EMPTY = (
    "The reply was empty, or held only reasoning. Raise the model option max_tokens, or turn "
    "reasoning off with extra_body."
)
NO_LETTER = (
    "The reply does not clearly start with A or B. Try a larger judge, or a template that asks "
    "for only that letter."
)
NO_WORD = (
    "The reply has no clear verdict, so its logprobs could not be read. In the prompt, ask for "
    "only the word or the number that gives the verdict."
)
SLOW_PATTERN = (
    "verdict_pattern took too long on the reply. Remove nested repeats, such as (a+)+, from it."
)
NO_MAJORITY = "The repeats are evenly split. Set the model option repeats to an odd number."
IS_JSON = "The reply is JSON. Set the model option verdict_field to the field with the verdict."
NO_LABEL = (
    "The reply does not clearly state one of verdict_labels. In the prompt, ask the judge to end "
    'with a line such as "Final verdict: LABEL".'
)
_FOR_ANOTHER_FORMAT = "For another format, set verdict_field, verdict_pattern or verdict_labels."
NO_VERDICT: dict[Task, str] = {
    "pair": f"The reply has no clear [[A]] or [[B]]. {_FOR_A_SMALL_JUDGE} {_FOR_ANOTHER_FORMAT}",
    "stories": f"The reply does not end with two scores in \\boxed{{x, y}}. {_FOR_A_SMALL_JUDGE}",
    "rating": (
        "The reply has no clear rating such as [[7]] within the scale. Check the model option "
        f"scale. {_FOR_ANOTHER_FORMAT}"
    ),
    "critic": (
        "The reply does not end with a step's number or -1 in \\boxed{}. Try a larger judge, or "
        "write a prompt for it in the model option critic_template."
    ),
}
# Gemini adds its reason, as in "content_filter: RECITATION", or gives that alone.
FILTERED = re.compile(r"content_filter|refusal|SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII")
_FENCE = re.compile(r"```(?:json)?", re.IGNORECASE)
_BOOLEANS = {"true": 1.0, "false": 0.0}
# A pattern's timeout on one reply. It is halved each time that it runs out.
_MAX_SECONDS, _MIN_SECONDS = 0.5, 0.005


class Reader:
    def __init__(self, options: JudgeOptions, prompts: Prompts) -> None:
        self._options = options
        self._prompts = prompts
        self._pattern_seconds = _MAX_SECONDS
        self._verdicts, self._scores = options.labels("pair"), options.labels("rating")
        # The tasks whose replies are read in the user's format.
        self._custom_tasks = {
            task
            for task, labels in (("pair", self._verdicts), ("rating", self._scores))
            if task in prompts.custom_format_tasks and (options.locates_verdict or labels)
        }
        asked = {"pair", "rating"} if prompts.compares() else {"rating"}
        if options.format_options and not asked & self._custom_tasks:
            raise UsageError(f"The judge cannot use {options.format_options}. {self._misfit()}")
        if options.verdict == "logprobs" and "pair" in asked & self._custom_tasks:
            raise UsageError(
                f'For pairs, verdict = "logprobs" reads A or B, and cannot use '
                f'{options.format_options}. Remove verdict = "logprobs", or set mode = "rate" to '
                "rate one response at a time."
            )
        # The lowest and highest score. None if the reply may be either a boolean or a rating.
        self.scale: tuple[float, float] | None = options.scale
        if "rating" in self._custom_tasks and "scale" not in options.model_fields_set:
            scores = self._scores.values()
            self.scale = (min(scores), max(scores)) if scores else None

    def _misfit(self) -> str:
        """Why the custom verdict format applies to none of the judge's prompts."""
        if self._prompts.custom_format_tasks.isdisjoint(("pair", "rating")):
            return "Replies about steps and stories must end with \\boxed{}. Remove that format."
        if self._prompts.compares() and not self._verdicts:
            return 'Its template compares two responses, so map each word to "A", "B" or "tie".'
        return (
            "Its prompt rates one response, so map each word to a number, as in {yes = 1, no = 0}."
        )

    def criterion_read(self, question: Question) -> str:
        """The criterion that picks the question's field of the reply, if one does."""
        field = self._options.verdict_field or ""
        if CRITERION not in field or self._prompts.task(question) not in self._custom_tasks:
            return ""
        if not question.context.criterion:
            raise UsageError(
                f"verdict_field = '{printable(field, 80)}' needs a criterion, and this data has "
                "none. List the label columns in the benchmark option criteria, or replace "
                f"{CRITERION} with the name of one criterion."
            )
        return question.context.criterion

    def read(self, question: Question, raw: Mapping[str, Any]) -> Answer:
        task = self._prompts.task(question)
        reply = raw["content"] or raw["refusal"] or ""
        answer = partial(Answer, reply=reply, truncated=raw.get("truncated", False))
        if raw["refusal"] or FILTERED.match(raw["finish_reason"] or ""):
            return answer(advice=REFUSED)
        try:
            value = None if self._is_cut_off(raw) else self._value(question, task, raw)
        except TimeoutError:
            self._pattern_seconds = max(self._pattern_seconds / 2, _MIN_SECONDS)
            return answer(advice=SLOW_PATTERN)
        if value is None:
            return answer(advice=self._advice(question, task, raw))
        field = {"rating": "score", "critic": "first_error"}.get(task, "verdict")
        return answer(**{field: value})

    def combined(self, answers: Sequence[Answer]) -> Answer:
        """The mean of ratings, else the majority. Over half of the replies must be readable."""
        if failed := next((answer for answer in answers if answer.error is not None), None):
            return failed
        readable = [answer for answer in answers if answer.advice is None]
        votes = Counter(map(value_of, readable)).most_common()
        if 2 * len(readable) <= len(answers):
            chosen = next(answer for answer in answers if answer.advice is not None)
        else:
            chosen = next(answer for answer in readable if value_of(answer) == votes[0][0])
            scores = [answer.score for answer in readable if answer.score is not None]
            if scores and not self._is_pass_or_fail(scores):
                chosen = replace(chosen, score=fmean(scores))
            elif votes[1:] and votes[1][1] == votes[0][1]:
                chosen = Answer(verdict="tie") if chosen.verdict else Answer(advice=NO_MAJORITY)
        return replace(
            chosen,
            reply="\n\n".join(f"Repeat {n}: {each.reply}" for n, each in enumerate(answers, 1)),
            truncated=any(answer.truncated for answer in answers),
            repeat_consistency=votes[0][1] / len(answers) if votes else None,
        )

    def _is_pass_or_fail(self, scores: list[float]) -> bool:
        if self._options.verdict == "logprobs":
            return False
        if self._scores and ("rating" in self._custom_tasks or self.scale == (0, 1)):
            return len({*self._scores.values()}) == 2
        return self.scale in (None, (0, 1)) and {*scores} <= {0, 1}

    def _is_cut_off(self, raw: Mapping[str, Any]) -> bool:
        """A reply such as "[[A]] or [[B]]? Let me" was cut off on its way to a verdict."""
        if raw["finish_reason"] != "length":
            return False
        text = strip_reasoning(raw["content"]).rstrip(" \t\r\n.*$`")
        one_letter = raw["logprobs"] is not None and "[[" not in text
        is_label = text.strip().casefold() in self._verdicts | self._scores
        return not (one_letter or is_label or text.endswith(("]]", "}", ")")))

    def _value(self, question: Question, task: Task, raw: Mapping[str, Any]) -> Any:
        """The verdict, the rating or the step's index. None if the reply is unreadable."""
        text = raw["content"]
        if isinstance(question, FindError):
            return verdicts.read_first_error(text, len(question.steps))
        if task == "rating" and self._options.verdict == "logprobs":
            return self._weighted_score(question, raw)
        if task in self._custom_tasks:
            return self._custom_mark(question, task, strip_reasoning(text)).value
        if not isinstance(question, Compare):
            return verdicts.read_rating(text, *self._options.scale)
        if task == "stories":
            return verdicts.read_two_scores(text)
        if raw["logprobs"] is not None:
            return logprobs.read_letter(raw["logprobs"], text)
        verdict = verdicts.read_verdict(text)
        # A user's one template for stories may ask for either ending.
        if verdict is None and question.style == "stories" and "[[" not in strip_reasoning(text):
            return verdicts.read_two_scores(text)
        return verdict

    def _weighted_score(self, question: Question, raw: Mapping[str, Any]) -> float | None:
        text, labels = strip_reasoning(raw["content"]), self._scores
        lowest, highest = map(int, self.scale or (0, MAX_RATING_STEPS))
        if not labels:
            labels = {str(number): float(number) for number in range(lowest, highest + 1)}
            labels |= _BOOLEANS if self.scale in (None, (0, 1)) else {}
        if "rating" in self._custom_tasks:
            mark = self._custom_mark(question, "rating", text)
        elif "[[" in text or "[RESULT]" in text:
            mark = verdicts.rating_mark(text, lowest, highest)
        else:
            words = [*labels, *(f"{label}/{highest}" for label in labels)]
            mark = read_label(text, words, partial(self._parse_word, "rating"), None)
        # A reply that was cut off may have gone on to another verdict, as "1. First, I" would.
        is_cut = raw["finish_reason"] == "length" and not text.rstrip().endswith(("]]", "}"))
        if is_cut and mark.value is not None:
            opens_list = re.match(r"\d+[.)] +\w", text[mark.start :])
            if mark.start > logprobs.first_word_at(text) or opens_list:
                return None
        if raw["logprobs"] is None or (mark.value is None and self._options.locates_verdict):
            return mark.value
        if field := self._options.verdict_field:
            mark = _value_span(text, mark, field, self.criterion_read(question))
        return logprobs.read_mean(raw["logprobs"], text, mark, labels)

    def _custom_mark(self, question: Question, task: Task, text: str) -> Mark[Any]:
        """The verdict in a field of JSON, in a pattern's group, or in the user's own words."""
        parse = partial(self._parse_word, task)
        if field := self._options.verdict_field:
            text = _FENCE.sub(lambda fence: " " * len(fence[0]), text)
            words = _field_values(text, field, self.criterion_read(question))
        elif pattern := self._options.verdict_pattern:
            words = _pattern_values(text, pattern, self._pattern_seconds)
        else:
            best = None if task == "pair" else max(self._scores.values())
            return read_label(text, [*self._verdicts, *self._scores], parse, best)
        marks = (Mark(start, end, parse(word.strip())) for start, end, word in words)
        return select_verdict(text, marks, parse)

    def _parse_word(self, task: Task, word: str) -> Any:
        if labels := self._verdicts if task == "pair" else self._scores:
            return labels.get(word.casefold())
        if task == "pair":
            return verdicts.parse_verdict(word.upper() if word in ("a", "b") else word)
        if word.casefold() in _BOOLEANS and self.scale in (None, (0, 1)):
            return _BOOLEANS[word.casefold()]
        return verdicts.parse_rating(word, *(self.scale or (-math.inf, math.inf)))

    def _advice(self, question: Question, task: Task, raw: Mapping[str, Any]) -> str:
        text = strip_reasoning(raw["content"]).strip()
        if raw["logprobs"] and text and not (task == "rating" and self._options.locates_verdict):
            return NO_LETTER if task == "pair" else NO_WORD
        if raw["finish_reason"] == "length":
            return CUT_PAIR if task == "pair" and text and task not in self._custom_tasks else CUT
        if not text:
            return EMPTY
        if task in self._custom_tasks:
            return _custom_format_advice(self._options, text, self.criterion_read(question))
        is_json = text.startswith(("{", "```json")) and task in ("pair", "rating")
        return IS_JSON if is_json else NO_VERDICT[task]


def _custom_format_advice(options: JudgeOptions, text: str, criterion: str) -> str:
    field = options.verdict_field and options.verdict_field.replace(CRITERION, criterion[:80])
    is_absent = field and not criterion and field.rpartition(".")[2] not in text
    if is_absent and (other := guess_verdict_field(text)):
        return f"The reply has no JSON field {field!r}. Try verdict_field = {other[:80]!r}."
    if not (field or options.verdict_pattern):
        return NO_LABEL
    where = f"in the JSON field {field!r}" if field else "where verdict_pattern matches"
    if options.verdict_labels:
        return f"The reply has no clear verdict {where}. The verdict must be one of verdict_labels."
    return (
        f"The reply has no clear verdict {where}. Read the replies in the report. If the verdict "
        'is a word, list your judge\'s words in verdict_labels, such as {"yes": 1, "no": 0}. For a '
        "number, check scale."
    )
