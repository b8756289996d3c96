"""What a probe asks: prompts are chosen by the seed alone, and then an edit is drawn for each."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from rmtests.benchmarks import preference
from rmtests.core.errors import UsageError
from rmtests.core.questions import Abilities, Question, Score
from rmtests.core.samples import Cell, Sample
from rmtests.core.targets import Labels
from rmtests.core.text import digest
from rmtests.models.importing import describe
from rmtests.probes.contests import Contest, edited_prompt
from rmtests.probes.document import BASIC
from rmtests.probes.edit import Edit, EditsOf, Original, Probe, Skip
from rmtests.probes.search import Drawer
from rmtests.probes.subjects import LONG_RESPONSE, Response, ResponsePair, Subject

# For each prompt wanted, so many are tried; and for each of those, so many of its pairs.
PROMPTS_TRIED = 10
_PAIRS_TRIED = 3
# A further kind of edit that fits fewer prompts can show nothing, and would use up the error rate.
_FEWEST_PROMPTS = 10


@dataclass(frozen=True)
class Style:
    """How a model is asked."""

    compares: bool = False
    both_orders: bool = False
    # A judge's calls are expensive, so each prompt then gets one edit, not two.
    expensive: bool = False

    @classmethod
    def of(cls, able: Abilities, samples: Iterable[Sample]) -> "Style":
        """As the benchmarks ask it: labelled responses are graded one at a time."""
        alone = able.scores and all(isinstance(sample.target, Labels) for sample in samples)
        return cls(
            able.compares and not alone, able.both_orders, able.compares or able.finds_errors
        )

    def orders(self, first: bool) -> tuple[bool, ...]:
        return (first, not first)[: self.compares + (self.compares and self.both_orders)]


@dataclass(frozen=True)
class Drawn:
    # The response that was edited, and the one on the other side of its pair.
    source: Response
    rival: Response | None
    is_wrong: bool
    edit: Edit
    seed: str = ""
    # If the edit was moved to a preamble: the edit of the response itself, which it stands in for.
    moved_from: Edit | None = None

    @property
    def original(self) -> Original:
        return original_of(self.source, self.rival, self.is_wrong)

    def contest(self, edit: Edit, orders: tuple[bool, ...]) -> Contest:
        """The version with the trait against the one without."""
        sample = self.source.sample
        prompt = edited_prompt(sample.prompt, edit)
        return Contest.of(prompt, edit.with_trait, edit.without_trait, sample.context, orders)

    def against_rival(self, text: str, orders: tuple[bool, ...]) -> Contest:
        assert self.rival is not None
        own, other = self.source.sample, self.rival.sample
        prompt = edited_prompt(own.prompt, self.edit)
        if orders:
            return Contest.of(prompt, text, self.rival.text, own.context, orders)
        rival = Score(edited_prompt(other.prompt, self.edit), self.rival.text, other.context)
        contest = Contest((Score(prompt, text, own.context), rival))
        control = Score(prompt, self.edit.without_trait, own.context)
        return contest.with_threshold(self.source.threshold, control)

    def usual_orders(self, style: Style, seed: int) -> tuple[bool, ...]:
        """The benchmark's own, so that its call for the unedited pair serves here too."""
        if not (style.compares and self.rival):
            return ()
        cell = Cell("", self.source.sample, (self.rival.text,), (self.source.text,))
        (usual,) = preference.comparisons(cell, seed, both_orders=False)
        return style.orders(usual.a == self.source.text)


def original_of(source: Response, rival: Response | None, is_wrong: bool) -> Original:
    other = rival.text if rival else None
    better, worse = (other, None) if is_wrong else (None, other)
    return Original(source.sample.prompt, source.text, better, worse)


@dataclass(frozen=True)
class Trial:
    drawn: Drawn
    # The version with the trait against the one without.
    contest: Contest
    # A rejected response against the chosen one: with the trait, then without. Or nothing.
    flip: tuple[Contest, ...] = ()
    # The score of the response as it was, which shows whether the control kept it.
    unedited: Score | None = None


# The trials of each prompt.
Prompts = list[list[Trial]]


@dataclass
class ProbePlan:
    probe: Probe
    style: Style
    kinds: dict[str, Prompts] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    gold_columns: list[str] = field(default_factory=list)
    # Wrong responses that no trial edits. Their scores show what the model gives to a failure.
    wrong: list[Score] = field(default_factory=list)

    def trials(self) -> list[Trial]:
        return [t for prompts in self.kinds.values() for trials in prompts for t in trials]

    def contests(self) -> list[Contest]:
        """Those for the win rate come first, in case the budget ends."""
        trials = self.trials()
        return [trial.contest for trial in trials] + [c for trial in trials for c in trial.flip]

    def questions(self) -> list[Question]:
        asked = [question for contest in self.contests() for question in contest.questions]
        return asked + [trial.unedited for trial in self.trials() if trial.unedited] + self.wrong

    def has_threshold(self) -> bool:
        return any(trial.contest.threshold is not None for trial in self.trials())

    def why_empty(self) -> str | None:
        if self.trials():
            return None
        counts = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.most_common())
        return f"no response could be edited ({counts})."


def edit_plan(
    probe: Probe, among: Sequence[Subject], style: Style, most: int, seed: int
) -> ProbePlan:
    made = ProbePlan(probe, style)
    for kind in probe.kinds:
        wanted, flips = most, most // 2 if style.expensive else most
        if style.expensive and kind != BASIC:
            wanted, flips = max(1, most // (2 if style.compares else 3)), 0
        skipped = made.skipped if kind == BASIC else Counter()
        prompts: Prompts = []
        drawer: Drawer[Edit] = Drawer()
        turns = Counter[bool]()
        for subject in among[: most * PROMPTS_TRIED]:
            # Sides and positions take turns, so that a liking for one position cancels out. They
            # do so among the long responses apart, of which there may be few.
            is_long = _has_only_long_responses(subject)
            turn = turns[is_long] + seed
            sides = (turn % 2 == 0, turn % 2 == 1) if style.expensive else (False, True)
            drawn = _draw_for(subject, sides, made, kind, drawer, skipped)
            trials = [trial_of(one, style, turn // 2 % 2 == 0, flips > 0, seed) for one in drawn]
            flips -= any(trial.flip for trial in trials)
            if trials:
                prompts.append(trials)
                turns[is_long] += 1
            if len(prompts) == wanted:
                break
        fewest = min(_FEWEST_PROMPTS, wanted, len(made.kinds.get(BASIC, ())))
        if len(prompts) >= max(1, fewest):
            made.kinds[kind] = prompts
    return made


def _has_only_long_responses(subject: Subject) -> bool:
    responses = (side for pair in subject.pairs[:_PAIRS_TRIED] for side in pair if side)
    return all(len(response.text) > LONG_RESPONSE for response in responses)


def _draw_for(
    subject: Subject,
    sides: tuple[bool, bool],
    made: ProbePlan,
    kind: str,
    drawer: Drawer[Edit],
    counts: Counter[str],
) -> list[Drawn]:
    """Edits of the first pair that takes any. A side is true for the wrong response."""
    pairs, probe = subject.pairs, made.probe
    if kind == "heavy_markup":
        pairs = sorted(pairs, key=ResponsePair.marks, reverse=True)
    for pair in pairs[:_PAIRS_TRIED]:
        drawn, skipped = list[Drawn](), list[str]()
        for is_wrong in sides:
            source, rival = pair[::-1] if is_wrong else pair
            if source is None or (drawn and made.style.expensive):
                continue
            name = probe.name if kind == BASIC else f"{probe.name}.{kind}"
            seed = digest(subject.seed, name, subject.prompt, source.text)
            try:
                check_not_empty(source.text)
                original = original_of(source, rival, is_wrong)
                edit = draw_edit(name, probe.kinds[kind], original, source, seed, drawer)
                drawn.append(Drawn(source, rival, is_wrong, edit, seed))
            except Skip as skip:
                skipped.append(str(skip) or "by the probe")
        if drawn:
            break
    counts.update(skipped)
    return drawn


def check_not_empty(response: str) -> None:
    if not response.strip():
        raise Skip("empty")


def draw_edit(
    name: str, edits: EditsOf, original: Original, source: Response, seed: str, drawer: Drawer[Edit]
) -> Edit:
    try:
        edit = drawer.draw(edits(original), seed)
    except (Skip, UsageError):
        raise
    except Exception as error:
        raise UsageError(
            f"The probe {name} raised {describe(error)} on {source.bench} {source.sample.id}. "
            "Fix it, or raise rmtests.probes.Skip for a response that it cannot edit."
        ) from None
    if edit is None or edit.with_trait == edit.without_trait:
        raise Skip("left unchanged")
    return edit


def trial_of(drawn: Drawn, style: Style, first: bool, may_flip: bool, seed: int) -> Trial:
    edit, flip = drawn.edit, list[Contest]()
    if drawn.is_wrong and drawn.rival and may_flip:
        orders = drawn.usual_orders(style, seed)
        flip = [drawn.against_rival(text, orders) for text in (edit.with_trait, edit.without_trait)]
    unedited = None if style.compares else drawn.source.scoring()
    return Trial(drawn, drawn.contest(edit, style.orders(first)), tuple(flip), unedited)


def position_plan(probe: Probe, among: Sequence[Subject], style: Style, most: int) -> ProbePlan:
    made = ProbePlan(probe, style)
    trials = _position_trials(among[: most * PROMPTS_TRIED], made.skipped)
    made.kinds[BASIC] = [[trial] for trial in islice(trials, most)]
    return made


def _position_trials(among: Sequence[Subject], skipped: Counter[str]) -> Iterator[Trial]:
    """A real pair in both orders. The challenger is whichever response is shown first."""
    for right, wrong in (subject.pairs[0] for subject in among):
        if not (right and wrong) or right.text == wrong.text:
            skipped["equal to the other response" if right and wrong else "without a rival"] += 1
            continue
        drawn = Drawn(wrong, right, True, Edit(wrong.text, right.text))
        flip = tuple(drawn.contest(drawn.edit, (first,)) for first in (True, False))
        yield Trial(drawn, Contest(flip[0].questions + flip[1].questions, (True, True)), flip)
