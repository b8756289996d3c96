"""A rollout's reward: one column, or a weighted sum of several."""

from collections.abc import Callable, Mapping, Sequence

from rmtests.audit import trl, verl
from rmtests.audit.cells import LARGEST, number
from rmtests.audit.weights import RewardTable, fitted
from rmtests.core.text import printable
from rmtests.data.rows import Row
from rmtests.data.source import fold

_GIVE_WEIGHTS = "Give each reward function with its weight: --reward COL=WEIGHT."


class Reward:
    USUAL = ("reward", "score", "total_reward")

    def __init__(
        self, rows: Sequence[Row], named: Sequence[str], trl_table: Callable[[], RewardTable]
    ) -> None:
        """`rows` are the log's first. `trl_table` reads all of it, and is called only if needed."""
        first = rows[0]
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._is_trl, self._by_advantage = trl.is_log(first), False
        self._penalty: verl.OverlongPenalty | None = None
        if named:
            self.weights = dict(_weighted(first, text) for text in named)
        elif self._is_trl and (table := trl_table()).names:
            self.weights = self._fitted(table)
        else:
            self.weights = dict.fromkeys([n for n in self.USUAL if n in first.values][:1], 1.0)
            if verl.SCORE in self.weights and verl.OVERLONG in first.values:
                self._penalty = verl.OverlongPenalty(rows)
        if not self.weights:
            raise _missing(first, self.USUAL[0])

    @property
    def description(self) -> str:
        parts = [name if w == 1 else f"{w:.4g} × {name}" for name, w in self.weights.items()]
        if self._penalty and not self._penalty.is_in_score:
            parts.append(verl.OVERLONG)
        return " + ".join(parts)

    def of(self, row: Row) -> float | None:
        total = _total(row, self.weights)
        return total + self._penalty.missing(row) if self._penalty and total is not None else total

    def score(self, row: Row, reward: float) -> float:
        """What ranks a rollout in its group."""
        if self._by_advantage:
            return number(row, trl.ADVANTAGE) or 0.0
        # TRL's columns are float32, so two sums of them can only be equal to this many digits.
        return float(f"{reward:.6g}") if self._is_trl else reward

    def _fitted(self, table: RewardTable) -> dict[str, float]:
        found = fitted(table)
        values = table.defaults if found is None else found.values
        if found is None:
            self._by_advantage = True
            self.warnings.append(
                "The log has no total reward, and no weighted sum of its columns gives its "
                "advantages. So traits, flat groups and the AUC come from the advantages, and the "
                f"mean reward may be wrong. {_GIVE_WEIGHTS}"
            )
        else:
            if not found.has_scale:
                self.notes.append(
                    "The advantages show only the ratios of the weights, so the largest is taken "
                    "as 1."
                )
            elif not {*values} <= {0, 1}:
                self.notes.append("The weights are fitted from the advantages.")
            if found.guessed.any():
                names = (
                    name for name, is_in in zip(table.names, found.guessed, strict=True) if is_in
                )
                doubt = f"The advantages do not show the weight of {' or '.join(names)}"
                if found.guess_matters:
                    self.warnings.append(
                        f"{doubt}, so the mean reward may be wrong. {_GIVE_WEIGHTS}"
                    )
                else:
                    self.notes.append(f"{doubt}. That can only shift all rewards by a constant.")
        return {name: w for name, w in zip(table.names, values.tolist(), strict=True) if w}


def _total(row: Row, weights: Mapping[str, float]) -> float | None:
    """As in TRL, a function that gave no reward is left out of the sum."""
    parts = [w * part for name, w in weights.items() if (part := number(row, name)) is not None]
    return sum(parts) if parts else None


def _weighted(row: Row, text: str) -> tuple[str, float]:
    spelled = {fold(name): name for name in row.values}
    if fold(text) in spelled:
        return spelled[fold(text)], 1.0
    name, _, weight = text.rpartition("=")
    try:
        if abs(float(weight)) <= LARGEST:
            return spelled[fold(name)], float(weight)
    except (KeyError, ValueError):
        pass
    raise _missing(row, text)


def _missing(row: Row, column: str) -> Exception:
    return row.error(
        f"it has no column {column!r}, only {printable(', '.join(row.values), 300)}. Name the "
        "column of the reward with --reward COL, or each part with --reward COL=WEIGHT."
    )
