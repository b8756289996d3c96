"""Tables and metrics from short texts, in which 1 is correct, 0 is wrong and ? is missing."""

import statistics

from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats.estimates import Table
from rmtests.stats.metrics import Metric, Scope, Term

OUTCOMES = {"1": Outcome.CORRECT, "0": Outcome.WRONG, "?": Outcome.UNSCORED}


def record(cells, prompt=""):
    return Record("", "", "", {}, {}, tuple(Grade.of(OUTCOMES[cell]) for cell in cells), prompt)


def table(samples):
    """Each text is a sample, with a character for each of its cells."""
    return Table(list(map(record, samples)))


def by_prompt(prompts):
    """Each text is a prompt, with a character for each of its samples."""
    return Table([record(cell, f"p{at}") for at, prompt in enumerate(prompts) for cell in prompt])


def accuracy(count, *groups, combine=statistics.fmean):
    terms = [Term(group) for group in groups or [range(count)]]
    return Metric(Scope("overall", "", range(count)), "accuracy", terms, combine)


def dealt(count, terms):
    """An accuracy whose samples are dealt into that many terms."""
    return accuracy(count, *(range(start, count, terms) for start in range(terms)))
