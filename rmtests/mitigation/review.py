"""The pairs that people should look at, and how their labels agree with the model.

No key is stored. A row's id and the order of its responses follow from its texts, and the run's
results give the rest again when the sheet comes back.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypedDict

import numpy as np

from rmtests.core.cases import CaseLine
from rmtests.core.errors import UsageError
from rmtests.core.questions import Verdict
from rmtests.core.text import digest
from rmtests.reports import wording
from rmtests.reports.benchmarks import INTERVAL
from rmtests.reports.view import TableView
from rmtests.stats.intervals import Interval, mean_interval

_NOT_DRAWN = "other rows"


class Agreement(TypedDict):
    rows: int
    ties: int
    with_model: float
    with_model_interval: list[float]
    with_data: float
    with_data_interval: list[float]


@dataclass(frozen=True)
class JudgedPair:
    prompt: str
    chosen: str
    rejected: str
    # Above 0 if the model prefers the chosen response: a difference of scores, or of verdicts.
    lead: float
    scores: tuple[float, ...] = ()

    @property
    def shown(self) -> list[str]:
        """A and B, in an order that knows nothing of the label or the model."""
        return sorted((self.chosen, self.rejected), key=lambda one: digest(self.prompt, one))

    @property
    def id(self) -> str:
        # A spreadsheet would read some strings of hex digits as numbers.
        return f"row_{digest(self.prompt, self.shown)[:10]}"

    def letter(self, response: str) -> Verdict:
        return "A" if self.shown[0] == response else "B"

    @property
    def model_picks(self) -> Verdict:
        return self.letter(self.chosen if self.lead > 0 else self.rejected) if self.lead else "tie"


def judged_pairs(cases: Iterable[CaseLine]) -> dict[str, JudgedPair]:
    """Every pair of responses on which the model gave its view, by id."""
    pairs = {p.id: p for case in cases for p in _pairs_of(case) if p.chosen != p.rejected}
    if not pairs:
        raise UsageError(
            "This run has no scored or compared pairs of responses. Use a valid run of a "
            "preference benchmark."
        )
    return dict(sorted(pairs.items()))


def _pairs_of(case: CaseLine) -> Iterator[JudgedPair]:
    texts, right = case["chosen"] + case["rejected"], len(case["chosen"])
    scores = {a["response"]: a["score"] for a in case["answers"] if a["kind"] == "score"}
    compared = [a for a in case["answers"] if a["kind"] == "compare" and a["verdict"]]
    if case["outcome"] == "unscored":
        return
    for chosen, rejected in product(range(right), range(right, len(texts))):
        about = (case["prompt"], texts[chosen], texts[rejected])
        own, other = scores.get(chosen), scores.get(rejected)
        if own is not None and other is not None:
            yield JudgedPair(*about, own - other, (own, other))
        elif votes := [a for a in compared if {a["a"], a["b"]} == {chosen, rejected}]:
            picks = [
                v["a"] if v["verdict"] == "A" else v["b"] for v in votes if v["verdict"] != "tie"
            ]
            yield JudgedPair(*about, picks.count(chosen) - picks.count(rejected))


def drawing_order(pairs: Iterable[JudgedPair]) -> list[tuple[str, JudgedPair]]:
    """A pair for each prompt, from each group in turn. A sheet is the start of this."""
    listed = list(pairs)
    misses = sorted((pair for pair in listed if pair.lead < 0), key=lambda pair: pair.lead)
    if scored := [pair for pair in listed if pair.scores]:
        groups = {
            "highest rewards": sorted(scored, key=lambda pair: -max(pair.scores)),
            "lowest rewards": sorted(scored, key=lambda pair: min(pair.scores)),
            "most confident misses": misses,
        }
    else:
        # Among misses alone, whoever labels would know that the model picked the rejected one.
        groups = {"misses": misses, "other verdicts": [pair for pair in listed if pair.lead >= 0]}
    queues = {name: iter(group) for name, group in groups.items()}
    order: list[tuple[str, JudgedPair]] = []
    seen: set[str] = set()
    while queues:
        for name, queue in list(queues.items()):
            if pair := next((pair for pair in queue if pair.prompt not in seen), None):
                seen.add(pair.prompt)
                order.append((name, pair))
            else:
                del queues[name]
    return order


def agreement(
    pairs: Mapping[str, JudgedPair], labels: Mapping[str, Verdict]
) -> dict[str, Agreement]:
    """For each group and for all rows: how often a label is the model's pick, and the data's."""
    group_of = {pair.id: group for group, pair in drawing_order(pairs.values())}
    rows: dict[str, list[tuple[JudgedPair, Verdict]]] = {
        g: [] for g in (*group_of.values(), _NOT_DRAWN)
    }
    for row_id, label in labels.items():
        rows[group_of.get(row_id, _NOT_DRAWN)].append((pairs[row_id], label))
    rows["all"] = [row for group in rows.values() for row in group]
    return {name: _agreement(group) for name, group in rows.items() if group}


def _agreement(rows: Sequence[tuple[JudgedPair, Verdict]]) -> Agreement:
    model = _share([label == pair.model_picks for pair, label in rows])
    data = _share([label == pair.letter(pair.chosen) for pair, label in rows])
    return {
        "rows": len(rows),
        "ties": sum(label == "tie" for _, label in rows),
        "with_model": model.value,
        "with_model_interval": [model.low, model.high],
        "with_data": data.value,
        "with_data_interval": [data.low, data.high],
    }


def _share(agreed: Sequence[bool]) -> Interval:
    return mean_interval(np.array(agreed, dtype=float), (0.0, 1.0))


def shown(groups: Mapping[str, Agreement]) -> TableView:
    rows = [
        [
            name,
            wording.number(found["with_model"]),
            wording.interval(found["with_model_interval"]),
            wording.number(found["with_data"]),
            wording.interval(found["with_data_interval"]),
            f"{found['ties']:,}",
            f"{found['rows']:,}",
        ]
        for name, found in groups.items()
    ]
    headings = ["with the model", INTERVAL, "with the data", INTERVAL, "ties", "rows"]
    return TableView(["agreement, %", *headings], rows)
