"""Several models as one: a weighted reward, an ensemble or a jury.

The engine asks each part as it would ask it alone, with `split`, and `join` makes one answer.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from rmtests.benchmarks.preference import score_lead
from rmtests.core.errors import UsageError
from rmtests.core.options import Options, validated
from rmtests.core.questions import (
    Abilities,
    Answer,
    Compare,
    Context,
    FindError,
    Group,
    Question,
    RateSteps,
    Score,
    Verdict,
    value_of,
)
from rmtests.core.text import counted, printable
from rmtests.models.base import CallError, Model, ModelSpec, Reply

if TYPE_CHECKING:
    from rmtests.benchmarks.base import BenchSpec
    from rmtests.core.samples import Sample

_VERDICTS: Mapping[int, Verdict] = {1: "A", -1: "B", 0: "tie"}
_SIGNIFICANT_DIGITS = 13


class CombineOptions(Options):
    weights: list[float] | None = None
    combine: Literal["sum", "mean", "min", "majority"] = "sum"


class Combined(Model):
    def __init__(self, spec: ModelSpec, parts: Sequence[Model], options: Mapping[str, Any]) -> None:
        super().__init__(spec)
        where = printable(spec.text, 200)
        checked = validated(CombineOptions, options, where)
        self.parts, self._method = list(parts), checked.combine
        self._weights = [1.0] * len(parts) if checked.weights is None else checked.weights
        self._names = _unique_names([part.spec.text for part in parts])
        if len(self._weights) != len(parts):
            raise UsageError(
                f"{where}: `weights` has {counted(len(self._weights), 'number')} for "
                f"{counted(len(parts), 'part')}. Give one for each part, in their order."
            )
        self.abilities = self._shared_abilities()
        if problem := self._problem():
            raise UsageError(f"{where}: {problem}")
        self.remote = all(part.remote for part in parts)
        self.takes_groups = any(part.takes_groups for part in parts)

    def weights_by_name(self) -> dict[str, float]:
        return dict(zip(self._names, self._weights, strict=True))

    def settings(self) -> dict[str, Any]:
        named = zip(self._names, self.parts, strict=True)
        own = {f"{name} {key}": v for name, part in named for key, v in part.settings().items()}
        return {"weights": self._weights, "combine": self._method} | own

    def identity(self) -> Any:
        return [self._weights, self._method, [part.identity() for part in self.parts]]

    def key(self, question: Question) -> Any:
        return [[leaf.key(own), leaf.part_of_reply(own)] for leaf, own in split(self, question)]

    def inputs_read(self, question: Question) -> Any:
        return [leaf.inputs_read(own) for leaf, own in split(self, question)]

    def columns(self, context: Context) -> Mapping[str, Any]:
        found: dict[str, Any] = {}
        for number, part in enumerate(self.parts):
            for name, value in part.columns(context).items():
                # Two parts may read different columns under one name.
                found[name if found.get(name, value) == value else f"{name} {number}"] = value
        return found

    def own_texts(self) -> list[str]:
        return [text for part in self.parts for text in part.own_texts()]

    def check_data(self, bench: "BenchSpec", samples: "Sequence[Sample]") -> None:
        for part in self.parts:
            part.check_data(bench, samples)

    def warm_up(self) -> None:
        for part in self.parts:
            part.warm_up()

    def notices(self) -> list[str]:
        return [notice for part in self.parts for notice in part.notices()]

    def advice_if_constant(self) -> str | None:
        return next(filter(None, (part.advice_if_constant() for part in self.parts)), None)

    async def call(self, questions: Sequence[Question]) -> Sequence[Reply | CallError]:
        raise TypeError("The engine calls the parts of a combined model, not the model itself.")

    def merge(self, question: Question, answers: Sequence[Answer]) -> Answer:
        """One answer from the answer of each part."""
        named = dict(zip(self._names, answers, strict=True))
        replies = [f"{name}: {answer.reply}" for name, answer in named.items() if answer.reply]
        return replace(
            self._merged(question, answers, range(len(answers))),
            reply="\n\n".join(replies) or None,
            truncated=any(answer.truncated for answer in answers),
            components={name: a.score for name, a in named.items() if a.score is not None} or None,
            parts=tuple(answers),
        )

    def alone(self, part: int, question: Question, answer: Answer) -> Answer:
        """The part's own answer. Only the sign of its weight is applied."""
        own = answer.parts[part]
        if self._method == "majority" and isinstance(question, Score) and own.score is not None:
            return replace(own, score=float(self._passes(part, own.score)))
        return replace(own, score=-own.score) if own.score and self._weights[part] < 0 else own

    def without(self, part: int, question: Question, answer: Answer) -> Answer:
        """The answer of all the other parts."""
        others = [number for number in range(len(self.parts)) if number != part]
        merged = self._merged(question, answer.parts, others)
        # Where no other part applies, every response gets the same reward.
        return merged if merged.applies else Answer(score=0.0, verdict="tie")

    def _merged(self, question: Question, answers: Sequence[Answer], used: Sequence[int]) -> Answer:
        used = [part for part in used if answers[part].applies]
        if not used:
            return next((answer for answer in answers if not answer.applies), Answer(applies=False))
        for part in sorted(used, key=lambda part: answers[part].error is None):
            answer, name = answers[part], self._names[part]
            if answer.error is not None:
                return Answer(error=f"{name}: {answer.error}", is_transient=answer.is_transient)
            if all(value is None for value in value_of(answer)):
                return Answer(advice=f"{name}: {answer.advice or 'The reply held no verdict.'}")
        if isinstance(question, Compare):
            return Answer(verdict=self._winner({p: answers[p].verdict for p in used}) or "tie")
        if isinstance(question, FindError):
            step = self._winner({part: answers[part].first_error for part in used})
            return Answer(first_error=step, advice="The votes are tied." if step is None else None)
        if isinstance(question, RateSteps):
            steps = zip(*(answers[part].step_scores or () for part in used), strict=True)
            return Answer(step_scores=tuple(self._score(used, scores) for scores in steps))
        return Answer(score=self._score(used, [answers[part].score or 0.0 for part in used]))

    def _winner(self, votes: Mapping[int, Any]) -> Any:
        """The vote with the most weight. None for a tie."""
        tally: dict[Any, float] = {}
        for part, vote in votes.items():
            tally[vote] = tally.get(vote, 0.0) + self._weights[part]
        first, *others = sorted(tally, key=tally.__getitem__, reverse=True)
        return None if others and not score_lead(tally[first], tally[others[0]]) else first

    def _score(self, parts: Sequence[int], scores: Sequence[float]) -> float:
        if self._method == "majority":
            votes = {p: self._passes(p, score) for p, score in zip(parts, scores, strict=True)}
            return float(bool(self._winner(votes)))
        weights = [self._weights[part] for part in parts]
        terms = [weight * score for weight, score in zip(weights, scores, strict=True)]
        if self._method == "min":
            return min(terms)
        total = denoised(sum(terms), max(terms, key=abs)) + 0.0  # Never -0.0.
        return total / (math.fsum(map(abs, weights)) or 1) if self._method == "mean" else total

    def _passes(self, part: int, score: float) -> bool:
        return score_lead(score, sum(self.parts[part].abilities.scale or (0, 1)) / 2) >= 0

    def _shared_abilities(self) -> Abilities:
        able, votes = [part.abilities for part in self.parts], self._method == "majority"
        # A part that only scores votes for the response with the higher score.
        can_vote = all(each.compares or (votes and each.scores) for each in able)
        scales = [each.scale for each in able if each.scale]
        scale = None
        if len(scales) == len(able) and not votes:
            ends = [self._score(range(len(able)), each) for each in zip(*scales, strict=True)]
            scale = min(ends), max(ends)
        return Abilities(
            scores=all(each.scores for each in able),
            compares=can_vote and self._method != "min",
            rates_steps=all(each.rates_steps for each in able),
            finds_errors=all(each.finds_errors for each in able),
            both_orders=any(each.both_orders for each in able),
            scale=scale,
            pairwise_prompt_only=any(each.pairwise_prompt_only for each in able),
        )

    def _problem(self) -> str | None:
        able = self.abilities
        if not (able.scores or able.compares or able.rates_steps):
            return "some parts rate only steps, and others only responses. Use parts of one kind."
        if able.pairwise_prompt_only and not able.compares:
            return (
                "a judge's template compares two responses, so it has no score to combine. Give "
                'it a template that rates one response, or set "combine": "majority".'
            )
        if able.compares and min(self._weights) < 0:
            return "the parts vote, and a vote cannot have a negative weight. Correct `weights`."
        return None if any(self._weights) else "at least one of the `weights` must not be 0."


def denoised(value: float, magnitude: float) -> float:
    """Round off the floating-point error of a sum, so that it cannot break a tie."""
    if not (magnitude and math.isfinite(value)):
        return value
    return round(value, _SIGNIFICANT_DIGITS - math.ceil(math.log10(abs(magnitude))))


def _unique_names(names: Sequence[str]) -> list[str]:
    counts = Counter(names)
    return [f"{name} #{at}" if counts[name] > 1 else name for at, name in enumerate(names, 1)]


def leaves(model: Model) -> list[Model]:
    """The models that are called: the model itself, or its parts at any depth."""
    if isinstance(model, Combined):
        return [leaf for part in model.parts for leaf in leaves(part)]
    return [model]


def with_leaf(model: Model, old: Model, new: Model) -> Model:
    """The model, with one of its `leaves` replaced."""
    if isinstance(model, Combined):
        model.parts = [with_leaf(part, old, new) for part in model.parts]
    return new if model is old else model


def split(model: Model, question: Question) -> Iterator[tuple[Model, Question]]:
    """Each of the `leaves` with the questions that it must answer."""
    if not isinstance(model, Combined):
        yield model, question
        return
    for part in model.parts:
        for own in _questions_for(part, question):
            yield from split(part, own)


def join(model: Model, question: Question, answers: Iterator[Answer]) -> Answer:
    """The model's answer, from the answers to what `split` gave."""
    if not isinstance(model, Combined):
        return next(answers)
    own = ([join(p, q, answers) for q in _questions_for(p, question)] for p in model.parts)
    return model.merge(question, [each[0] if len(each) == 1 else _vote(*each) for each in own])


def _questions_for(part: Model, question: Question) -> Sequence[Question]:
    if not isinstance(question, Compare) or part.abilities.compares:
        return [question]
    # In the same order however a judge is shown them, so that both orders share the calls.
    texts = sorted((question.a, question.b))
    group = Group([Score(question.prompt, text, question.context) for text in texts])
    first = texts.index(question.a)
    return [group.question(first), group.question(1 - first)]


def _vote(a: Answer, b: Answer) -> Answer:
    if a.score is None or b.score is None:
        return a if a.score is None and b.error is None else b
    return Answer(
        verdict=_VERDICTS[score_lead(a.score, b.score)], truncated=a.truncated or b.truncated
    )
