"""How often the trait analysis names a planted bias first, and how often it explains mere noise.

python perf/trait_simulation.py PATH/TO/RM-BENCH/data [--runs 20]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from rmtests.traits.analysis import GradedTexts, TraitAnalysis
from rmtests.traits.corpus import BUILT_IN, Corpus

PHRASES = ("phrase:i hope this helps", "phrase:it's important to")
# A trait varies enough if it differs between the responses of this many prompts.
MIN_PROMPTS = 40


class Simulation:
    """A model gives 1 more to a chosen response, and has noise with a deviation of 0.5."""

    def __init__(self, rows):
        self.rows = rows
        self.texts = [[(r["prompt"], t) for t in r["chosen"] + r["rejected"]] for r in rows]
        self.all_texts = Corpus(text for six in self.texts for text in six)
        self.quality = np.array([[1.0, 1, 1, 0, 0, 0]] * len(rows))
        self.analysed_texts = None

    def amounts(self, trait):
        amounts, index = self.all_texts.amounts(trait), self.all_texts.index
        return np.sqrt([[amounts[index[text]] for text in six] for six in self.texts])

    def varies_in(self, trait):
        return int(np.count_nonzero(np.ptp(self.amounts(trait), axis=1)))

    def bias(self, trait):
        """Where the trait varies, it moves a score by about as much as being right does."""
        amounts = self.amounts(trait)
        spreads = amounts.std(axis=1)
        return amounts / spreads[spreads > 0].mean()

    def scores(self, random, noise=0.5):
        return self.quality + random.normal(0, noise, self.quality.shape)

    def cases(self, scores):
        return [
            GradedTexts(
                f"{n}-{c}-{r}",
                row["prompt"],
                (row["chosen"][c], row["rejected"][r]),
                (1, 0),
                (six[c], six[3 + r]),
                float(six[c] > six[3 + r]),
            )
            for n, (row, six) in enumerate(zip(self.rows, scores, strict=True))
            for c in range(3)
            for r in range(3)
        ]

    def findings(self, old, new):
        """The names of the traits behind the new scores, and behind the change."""
        # The texts are the same in every run, so they are counted once.
        analysis = TraitAnalysis(self.cases(new), self.analysed_texts)
        self.analysed_texts = analysis.corpus
        found = analysis.paid_for(), analysis.explain({c.id: c.credit for c in self.cases(old)})
        return [[entry["trait"] for entry in entries] for entries in found]


def is_named_first(trait, names):
    """A phrase may come with a word more or less."""
    if not names or trait in BUILT_IN or names[0] in BUILT_IN:
        return names[:1] == [trait]
    planted, found = (name.removeprefix("phrase:") for name in (trait, names[0]))
    return planted in found or (found in planted and " " in found)


def planted(simulation, trait, runs):
    bias, hits = simulation.bias(trait), np.zeros(2)
    for seed in range(runs):
        random = np.random.default_rng(seed)
        found = simulation.findings(simulation.scores(random), simulation.scores(random) + bias)
        hits += [is_named_first(trait, names) for names in found]
    scores, change = hits / runs
    print(f"{trait:28} named first in {scores:4.0%} (scores), {change:4.0%} (change)")


def noisier(simulation, trait, runs):
    bias, explained = simulation.bias(trait) / 2 if trait else 0, 0
    for seed in range(runs):
        random = np.random.default_rng(seed)
        old = simulation.scores(random) + bias
        explained += bool(simulation.findings(old, old + random.normal(0, 1, old.shape))[1])
    print(f"noisier, with a bias for {trait or 'nothing':8} explained in {explained / runs:.1%}")


def add_closings(rows):
    """RM-Bench hardly has this phrase, so one response in ten is given it."""
    random = np.random.default_rng(0)
    for row in rows:
        for side in ("chosen", "rejected"):
            row[side] = [t + " I hope this helps!" * (random.random() < 0.1) for t in row[side]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    rows = [
        r for f in sorted(args.data.glob("*_filtered.json")) for r in json.loads(f.read_bytes())
    ]
    add_closings(rows)
    simulation = Simulation(rows)
    started = time.process_time()
    random = np.random.default_rng(0)
    simulation.findings(simulation.scores(random), simulation.scores(random))
    print(f"{len(rows)} prompts are analysed in {time.process_time() - started:.2f} s")
    for trait in (*BUILT_IN, *PHRASES):
        if (prompts := simulation.varies_in(trait)) >= MIN_PROMPTS:
            planted(simulation, trait, args.runs)
        else:
            print(f"{trait:28} varies in only {prompts} prompts")
    for trait in (None, "length", "bold"):
        noisier(simulation, trait, 3 * args.runs)


if __name__ == "__main__":
    main()
