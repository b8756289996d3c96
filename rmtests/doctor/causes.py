"""Why two models disagree: which usual fault, tried on one, gives the scores of the other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import linear_regression
from typing import NamedTuple

from scipy.special import expit

from rmtests.doctor.noise import distance
from rmtests.models.local.classifier import Classifier
from rmtests.models.local.encoding import Encoded

# A fault is the cause if what it leaves unexplained is a small part of the disagreement, and of
# the range of the scores that it should explain.
_PART_OF_DISAGREEMENT = 0.2
_PART_OF_RANGE = 0.05


class Cause(NamedTuple):
    # It goes on from the name of the model that has the fault.
    what: str
    remedy: str
    # The scores that it would give.
    scores: Sequence[float]


def explains(cause: Cause, ours: Sequence[float], theirs: Sequence[float]) -> bool:
    return distance(cause.scores, theirs) <= min(
        _PART_OF_DISAGREEMENT * distance(ours, theirs),
        _PART_OF_RANGE * (max(theirs) - min(theirs)) + 1e-6,
    )


def in_scores(ours: Sequence[float]) -> Iterator[Cause]:
    yield Cause("applies a sigmoid", "Have it give raw scores.", expit(ours).tolist())


def rescaling(ours: Sequence[float], theirs: Sequence[float]) -> Cause | None:
    if len({*ours}) < 3:
        return None
    slope, offset = linear_regression(ours, theirs)
    return Cause(
        f"multiplies each score by {slope:.3g} and adds {offset:.3g}",
        'Check its normalisation, the head\'s bias and the option "label".',
        [slope * score + offset for score in ours],
    )


def in_tokens(model: Classifier, inputs: Sequence[Encoded]) -> Iterator[Cause]:
    bos, eos = model.tokenizer.bos_token_id, model.tokenizer.eos_token_id
    rows = [list(item.ids) for item in inputs]

    def scores(changed: Sequence[list[int]]) -> list[float]:
        return model.score([Encoded(ids) for ids in changed])

    if inputs[0].types:
        remedy = "Send the prompt and the response as a pair, not as one text."
        bare = [replace(item, types=()) for item in inputs]
        yield Cause("gets no segment ids", remedy, model.score(bare))
        return
    if bos is not None:
        what = "adds a second BOS" if rows[0][0] == bos else "adds a BOS"
        remedy = "Send it token ids, or stop it from adding special tokens to a templated text."
        yield Cause(what, remedy, scores([[bos, *ids] for ids in rows]))
        if rows[0][0] == bos:
            remedy = "Write BOS in its template, or let its tokenizer add special tokens."
            yield Cause("leaves out BOS", remedy, scores([ids[1:] for ids in rows]))
    if eos is None:
        return
    if all(eos in ids[1:] for ids in rows):
        open_ended = [ids[: len(ids) - 1 - ids[::-1].index(eos)] for ids in rows]
        remedy = "Close its text with EOS, as the trainer did."
        yield Cause("leaves out the closing EOS", remedy, scores(open_ended))
        if any(ids[-1] != eos for ids in rows):
            trimmed = scores([[*ids, eos] for ids in open_ended])
            remedy = 'Keep the template\'s ending. If training cut it, set "add_eos" locally.'
            yield Cause("cuts what the template writes after EOS", remedy, trimmed)
    remedy = 'Take it out of its text. If training had it, set "add_eos" on the local model.'
    yield Cause("adds a closing EOS", remedy, scores([[*ids, eos] for ids in rows]))
    if rows[0][-1] == model.skipped_id:
        remedy = (
            "The checkpoint's pad token is its EOS, so transformers and TRL read the token before. "
            'Send the server no closing EOS, or if training read it there, set "pooling": "last".'
        )
        yield Cause("reads the reward at the closing EOS", remedy, model.score(inputs, last=True))
