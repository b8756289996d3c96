"""The two kinds of error on pass-or-fail labels, and how a threshold trades them."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from rmtests.core.samples import Record
from rmtests.stats.clusters import Floats
from rmtests.stats.labels import FAIL, LABEL, PASS, PASSED, SCORE
from rmtests.stats.ties import with_ties_exact

_MAX_THRESHOLDS = 50


class CurvePoint(TypedDict):
    threshold: float
    tpr: float
    tnr: float


def confusion_matrix(records: Sequence[Record]) -> dict[str, dict[str, int]]:
    """Counts by the label, and then by the model's verdict."""
    verdicts = {1.0: PASS, 0.0: FAIL, None: "unreadable"}
    counts = Counter((r.tags.get(LABEL), r.grades[0].measures.get(PASSED)) for r in records)
    return {
        label: {name: counts[label, passed] for passed, name in verdicts.items()}
        for label in (PASS, FAIL)
    }


def threshold_curve(records: Sequence[Record]) -> list[CurvePoint]:
    """The tpr and tnr at several thresholds. An unreadable reply is wrong at each of them.

    The curve is empty for a model that gives only two scores.
    """
    passes, fails = (
        np.sort(
            [r.grades[0].measures.get(SCORE, worst) for r in records if r.tags.get(LABEL) == tag]
        )
        for tag, worst in ((PASS, -np.inf), (FAIL, np.inf))
    )
    scores = np.concatenate([passes, fails])
    distinct = np.unique(with_ties_exact(scores[np.isfinite(scores)]))
    if len(distinct) < 3 or not (len(passes) and len(fails)):
        return []
    tpr = 1 - passes.searchsorted(distinct) / len(passes)
    tnr = fails.searchsorted(distinct) / len(fails)
    spread = np.linspace(0, len(distinct) - 1, _MAX_THRESHOLDS).round().astype(int)
    return [
        CurvePoint(threshold=_short_threshold(distinct, at), tpr=float(tpr[at]), tnr=float(tnr[at]))
        for at in sorted({*spread.tolist(), int(np.argmax(tpr + tnr))})
    ]


def _short_threshold(distinct: Floats, at: int) -> float:
    """A number with few digits that passes the same scores as `distinct[at]`."""
    score = float(distinct[at])
    below = float(distinct[at - 1]) if at else score - abs(score) / 100
    near = (float(f"{x:.{n}g}") for n in range(4, 17) for x in (score, (below + score) / 2))
    return next((x for x in near if below < x <= score), score)
