"""Reading preference pairs."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import multimode
from typing import Any, Literal

import pydantic

from rmtests.core.errors import UsageError
from rmtests.core.messages import Trajectory
from rmtests.core.samples import Preference, Sample
from rmtests.core.text import printable
from rmtests.data.cells import JSON_OBJECTS, normalise_word
from rmtests.data.columns import COMMON_ROLES, Fields, Header, Layout, Roles, columns_like
from rmtests.data.exchanges import (
    NO_PROMPT,
    Exchange,
    full_prompt,
    has_messages,
    missing_roles,
    read_exchange,
    split_texts,
)
from rmtests.data.votes import FINAL, AltTestOptions, Rated, RatedDataset
from rmtests.migrate.rows import with_format1_digest

_STEMS = ("response", "output", "answer", "completion", "conversation")
PAIR_ROLES: Roles = {
    **COMMON_ROLES,
    "chosen": ("chosen", "preferred_output", "chosen_response", "chosen_story", "chosen_messages"),
    "rejected": (
        *("rejected", "non_preferred_output", "rejected_response", "rejected_story"),
        *("rejected_messages", "reject"),
    ),
    "a": ("a", *(f"{stem}_{end}" for stem in _STEMS for end in "a1")),
    "b": ("b", *(f"{stem}_{end}" for stem in _STEMS for end in "b2")),
    "winner": ("winner", "label", "preference"),
    "rater": (),
}


def _has_votes(header: Header) -> bool:
    has_only_a_and_b = header.has("a", "b") and not header.has_any("chosen", "rejected")
    return has_only_a_and_b or header.is_mapped("a", "b", "winner")


def _is_ms_swift(header: Header) -> bool:
    """ms-swift gives a name of its own only to the rejected side."""
    rejected = next(iter(header.candidates["rejected"]), None)
    return not header.has("chosen") and rejected in ("rejected_response", "rejected_messages")


VOTES = Layout("two responses and a vote", _has_votes)
PAIR_LAYOUTS = (
    VOTES,
    Layout("ms-swift", _is_ms_swift, {"chosen": ("response", "messages")}),
    # Also those of OpenAI, Alpaca, ShareGPT and HH-RLHF, which differ only in their prompts.
    Layout("TRL"),
)

_Winner = Literal["a", "b", "tie"]
_WINNERS: dict[str, _Winner] = {
    **dict.fromkeys(["a", "1", "model_a", "a>b"], "a"),
    **dict.fromkeys(["b", "2", "model_b", "b>a"], "b"),
    **dict.fromkeys(["tie", "tie (bothbad)", "both_bad", "draw", "equal", "same", "a=b"], "tie"),
}
# A vote as a number, for the metrics of raters.
_A_WINS, TIE, _B_WINS = 1.0, 0.5, 0.0
_VOTE_VALUES = {"a": _A_WINS, "tie": TIE, "b": _B_WINS}
_SAVED_MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content)["']\s*:""")
_FIRST_WINS = Preference(1)
# Columns with which a row says when it is correct, as the rows of `rmtests export` do.
MIN_MARGIN, REJECTED_BELOW = "min_margin", "rejected_below"


class PairOptions(AltTestOptions):
    # The meaning of each vote that is not among the usual ones. "" is a blank.
    winners: dict[str, Literal[_Winner, ""]] = pydantic.Field(default_factory=dict)

    @pydantic.field_validator("winners", mode="before")
    @classmethod
    def _normalise(cls, winners: Any) -> Any:
        if not isinstance(winners, Mapping):
            return winners
        return {normalise_word(vote): normalise_word(winner) for vote, winner in winners.items()}


@dataclass(slots=True)
class Pair(Rated):
    """Two texts in the order of their columns, with a label that says which won."""

    # If it has an implicit prompt: the same row with its texts whole.
    unsplit: Exchange | None = None
    # Its sample, if no vote can change that.
    settled: Sample | None = None

    def sample(self) -> Sample:
        texts = self.texts[::-1] if self.label == _B_WINS else self.texts
        return self.settled or self.info.sample(self.prompt, responses=texts, target=_FIRST_WINS)


class PairDataset(RatedDataset):
    roles, layouts = PAIR_ROLES, PAIR_LAYOUTS
    _options: PairOptions

    def __init__(self, name: str, folder: Path, options: PairOptions) -> None:
        super().__init__(name, folder, options)
        # Each distinct vote, as the data spells it.
        self._votes: set[str] = set()
        self._first_implicit_prompt: Fields | None = None
        self._has_explicit_prompts = self._lacks_prompts = False
        # If there are raters: every pair in its order. One whose label is `TIE` has no sample.
        self.voted: list[Pair] = []

    @property
    def has_implicit_prompts(self) -> bool:
        """Whether each prompt is the words that both texts of its pair start with."""
        return bool(self._first_implicit_prompt) and not self._lacks_prompts

    def consensus(self, votes: Collection[float]) -> float | None:
        leader, *others = multimode(votes)
        return None if others else leader

    def read_pairs(self) -> list[Pair]:
        pairs = list(map(self._pair, self._rows()))
        # If one pair has no prompt, then others start with the same words only by chance.
        for pair in pairs if self._lacks_prompts else ():
            if pair.unsplit:
                (pair.prompt, pair.texts), pair.settled = pair.unsplit, None
        if self._options.has_raters:
            self.voted = pairs = self._with_labels(pairs)
        for pair in self.voted:
            if pair.label is None and not pair.votes:
                raise UsageError(f"{pair.where}: it has no vote. Add one, or remove the row.")
            pair.label = TIE if pair.label is None else pair.label
        return pairs

    def _read_samples(self) -> list[Sample]:
        """A tie gets no sample: no model can get it right, and it is not worth a call."""
        pairs, samples = self.read_pairs(), []
        for pair in (pair for pair in pairs if pair.label != TIE):
            samples.append(sample := pair.sample())
            # An exported hack may well be an empty response.
            if "probe" not in sample.context.columns:
                names = ("the chosen response", "the rejected response")
                texts = dict(zip(names, sample.responses, strict=True))
                self._check_not_empty(sample.id, texts, pair.where)
        if not samples:
            raise self._error("every vote is a tie, so nothing can be scored. Check the votes.")
        if self._votes:
            self._faults["tied_votes"] = [pair.info.id for pair in pairs if pair.label == TIE]
        self._notes += self._pair_notes(samples)
        return samples

    def _pair(self, fields: Fields) -> Pair:
        has_vote = fields.header.layout is VOTES or self._options.has_raters
        required = ["winner"] if has_vote and not self._options.raters else []
        sides = take_sides(fields, VOTES if has_vote else fields.header.layout, required)
        votes = self._read_votes(fields) if has_vote else {FINAL: _A_WINS}
        (prompt, texts), unsplit = read_pair(fields, sides)
        self._lacks_prompts |= prompt == NO_PROMPT
        if unsplit:
            self._first_implicit_prompt = self._first_implicit_prompt or fields
        elif fields.has_read("prompt"):
            self._has_explicit_prompts = True
        # A row without a prompt among rows that have one is an error, and no implicit prompt.
        if (implicit := self._first_implicit_prompt) and self._has_explicit_prompts:
            raise implicit.missing_error(["prompt"], ", though other rows have it")
        prompt, info = full_prompt(fields, prompt), self._row_info(fields)
        try:
            pair_limits(info.context.columns)
        except (TypeError, ValueError):
            problem = f"{MIN_MARGIN} and {REJECTED_BELOW} must be numbers or empty. Fix the row."
            raise fields.row.error(problem) from None
        pair = Pair(info, prompt, texts, votes.pop(FINAL, None), votes, fields.row.where)
        if unsplit and unsplit.prompt:
            pair.unsplit = unsplit._replace(prompt=full_prompt(fields, unsplit.prompt))
        if not has_vote:
            pair.settled = with_format1_digest(pair.sample(), fields, tuple(sides.values()))
        return pair

    def _read_votes(self, fields: Fields) -> dict[str, float]:
        """The votes by rater. Only where there are raters may a vote be blank."""
        cells = self._take_final(fields, "winner", "winner") | self._take_votes(fields)
        rater = self._take_rater(fields) if self._options.has_raters else FINAL
        votes = {}
        for who, (column, value) in cells.items():
            vote = normalise_word(value)
            if self._options.winners.get(vote, vote) or not self._options.has_raters:
                votes[who or rater] = _VOTE_VALUES[self._winner(vote, column, fields)]
        return votes

    def _winner(self, vote: str, column: str, fields: Fields) -> _Winner:
        self._votes.add(vote)
        winners, a, b = self._options.winners, fields.name_of("a") or "", fields.name_of("b") or ""
        # With `winners`, a number may count from 0.
        usual = {} if winners and vote.isdigit() else _WINNERS
        left, right = ("right", "left") if "right" in a and "left" in b else ("left", "right")
        by_column: dict[str, _Winner] = {left: "a", right: "b", a: "a", b: "b"}
        if winner := winners.get(vote) or usual.get(vote) or by_column.get(vote):
            return winner
        raise fields.row.error(
            f"the vote '{printable(vote, 60)}' in {column!r} is not known. Write a or b, 1 or 2, "
            "or tie. For other votes, set their meaning. For example, if 0 means that a won: "
            'winners = {"0" = "a", "1" = "b"}.'
        )

    def _pair_notes(self, samples: list[Sample]) -> Iterator[str]:
        if self.has_implicit_prompts:
            yield (
                "There is no prompt column, so the common prefix of both responses is used as the "
                'prompt. If a column has the prompt, set columns = {prompt = "YOUR COLUMN"}. To '
                "keep the responses whole, use prompt = []."
            )
        if any(_SAVED_MESSAGES.match(sample.responses[0]) for sample in samples):
            yield (
                "Some responses look like lists of messages, but are scored as plain text. To "
                "score them as messages, save the data as JSON Lines or Parquet."
            )
        if "1" in self._votes and "2" not in self._votes and not self._options.winners:
            yield (
                "The vote 1 was read as a win for a, but no vote is 2. If 1 means b, set "
                'winners = {"0" = "a", "1" = "b"}.'
            )


def pair_limits(columns: Mapping[str, Any]) -> dict[str, float]:
    names = (MIN_MARGIN, REJECTED_BELOW) if columns else ()
    return {name: float(columns[name]) for name in names if columns.get(name) not in (None, "")}


def take_sides(fields: Fields, layout: Layout, required: Sequence[str] = ()) -> dict[str, Any]:
    """The two responses by role. The row must have the `required` roles too."""
    first, second = ("a", "b") if layout is VOTES else ("chosen", "rejected")
    if missing := fields.missing(first, second, *required):
        detail = " (for the votes of several people, set `raters`)" if missing == ["winner"] else ""
        raise fields.missing_error(missing_roles(fields, missing), detail)
    return {first: fields.take(first), second: fields.take(second)}


def read_pair(fields: Fields, sides: dict[str, Any]) -> tuple[Exchange, Exchange | None]:
    """The exchange. If its prompt is the words that both texts start with, also the whole texts."""
    whole = read_exchange(fields, sides, pair=True)
    is_given = whole.prompt not in ((), NO_PROMPT) or fields.mapping.get("prompt") == []
    if is_given or has_messages(sides.values()) or fields.has_read("prompt"):
        return whole, None
    texts = whole.responses
    if "prompt" not in fields.mapping and columns_like("prompt", fields.row.values):
        detail = ' (if both responses start with the prompt, set columns = {prompt = ""})'
    elif any(isinstance(text, Trajectory) for text in texts) or all(map(JSON_OBJECTS.match, texts)):
        detail = ", and the responses hold no conversation that starts with it"
    elif (split := split_texts(texts)).prompt:
        return split, whole
    else:
        detail = ", and the responses do not start with the same words"
    if whole.prompt:
        return whole, None
    raise fields.missing_error(["prompt"], detail)
