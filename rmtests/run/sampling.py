"""Which samples a run has: its subsets, its seeded draw and its shard."""

import heapq
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from rmtests.core.errors import UsageError
from rmtests.core.samples import Sample
from rmtests.core.text import digest, printable
from rmtests.stats.metrics import scopes


class Shard(NamedTuple):
    # From 1.
    number: int
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})\s*", text, re.ASCII)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise UsageError(
                f"--rm-shard: cannot read '{printable(text, 40)}'. Write I/N, with I from 1 to N, "
                "as in 2/4."
            )
        return cls(int(found[1]), int(found[2]))

    def sample_ids(self, samples: Sequence[Sample], seed: int) -> set[str]:
        """The ids in this shard. Each prompt in turn goes to the shard with the fewest samples."""
        sizes = [(0, number) for number in range(1, self.of + 1)]
        ids: set[str] = set()
        for prompt in _prompts_in_order(samples, seed):
            size, number = sizes[0]
            heapq.heapreplace(sizes, (size + len(prompt), number))
            if number == self.number:
                ids.update(sample.id for sample in prompt)
        return ids


@dataclass(frozen=True)
class Draw:
    samples: list[Sample]
    # Which subsample of the benchmark it is, in words. None for the whole benchmark.
    subsample: str | None
    # The `--rm-subset` names that matched a subset.
    subsets_used: frozenset[str]
    # The kind and name of each subset and slice of which `--rm-max-samples` drew no sample.
    lost: Sequence[tuple[str, str]]
    # As in `Snapshot`.
    seen: Sequence[str] | None = None

    def without_seen(self, ids: Collection[str]) -> "Draw":
        """Seen samples are removed after the draw, so that every model gets the same draw."""
        kept = [sample for sample in self.samples if sample.id not in ids]
        seen = sorted(sample.content_digest() for sample in self.samples if sample.id in ids)
        return replace(self, samples=kept, seen=seen)


def draw(
    bench: str,
    samples: list[Sample],
    subsets: Sequence[str],
    max_samples: int | None,
    seed: int,
    by_prompt: bool = True,
) -> Draw:
    """The samples of a run. A benchmark with none of the named subsets is kept whole.

    It draws whole prompts, or without `by_prompt` single samples.
    """
    present = {sample.subset for sample in samples if sample.subset}
    matches = {
        name: subset
        for name in subsets
        for subset in present
        if name.casefold() in (subset.casefold(), f"{bench}.{subset}".casefold())
    }
    wanted = set(matches.values())
    kept = [sample for sample in samples if sample.subset in wanted] if wanted else samples
    ways = [f"only {', '.join(sorted(wanted))}"] if len(kept) < len(samples) else []
    lost: set[tuple[str, str]] = set()
    if max_samples is not None and max_samples < len(kept):
        first = (
            _whole_prompts(kept, max_samples, seed) if by_prompt else stratified_order(kept, seed)
        )
        drawn = {sample.id for sample in first[:max_samples]}
        before, kept = kept, [sample for sample in kept if sample.id in drawn]
        lost = _scopes(before) - _scopes(kept)
        ways.append(f"seed {seed}")
    subsample = f"{len(kept):,} of {len(samples):,} samples ({'; '.join(ways)})" if ways else None
    return Draw(kept, subsample, frozenset(matches), sorted(lost))


def _whole_prompts(samples: Sequence[Sample], max_samples: int, seed: int) -> list[Sample]:
    """The start of one seeded order, so that a larger draw includes every smaller one.

    If not even the first prompt fits, that prompt.
    """
    drawn: list[Sample] = []
    for prompt in _defer_large_prompts(_prompts_in_order(samples, seed)):
        if len(drawn) + len(prompt) > max_samples:
            return drawn or prompt
        drawn += prompt
    return drawn


def _defer_large_prompts(prompts: Sequence[list[Sample]]) -> Iterator[list[Sample]]:
    """A large prompt comes only after as many samples as it has, or it would cut a draw short."""
    usual, total = median(map(len, prompts)), 0
    waiting: list[tuple[int, int]] = []
    for position, prompt in enumerate(prompts):
        heapq.heappush(waiting, (len(prompt), position))
        while waiting and (waiting[0][0] <= max(total, usual) or position == len(prompts) - 1):
            size, due = heapq.heappop(waiting)
            total += size
            yield prompts[due]


def _prompts_in_order(samples: Sequence[Sample], seed: int) -> list[list[Sample]]:
    """The samples of each prompt. The order uses one sample of each, so that size has no effect."""
    prompts: dict[object, list[Sample]] = {}
    for position, sample in enumerate(sorted(samples, key=lambda sample: sample.id)):
        prompts.setdefault(sample.prompt_digest() or position, []).append(sample)
    led_by = {prompt[0].id: prompt for prompt in prompts.values()}
    leaders = stratified_order([prompt[0] for prompt in led_by.values()], seed)
    return [led_by[leader.id] for leader in leaders]


def _scopes(samples: Sequence[Sample]) -> set[tuple[str, str]]:
    return {(scope.kind, scope.name) for scope in scopes(samples)}


def stratified_order(samples: Sequence[Sample], seed: int) -> list[Sample]:
    """A seeded order that starts with one sample of each subset, then keeps their proportions."""
    strata: dict[str, list[Sample]] = {}
    for sample in sorted(samples, key=lambda sample: digest(seed, sample.id)):
        strata.setdefault(sample.subset, []).append(sample)
    due = {
        sample.id: (rank + 0.5) / len(stratum) if rank else 0.0
        for stratum in strata.values()
        for rank, sample in enumerate(stratum)
    }
    shuffled = [sample for stratum in strata.values() for sample in stratum]
    return sorted(shuffled, key=lambda sample: due[sample.id])
