"""The objects that tests receive: `cell`, `reward_model`, and syrupy's `snapshot` for scores."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pytest
from syrupy.assertion import SnapshotAssertion
from syrupy.extensions.amber import AmberSnapshotExtension

from rmtests.core.text import printable

# Calls a method of `run.host.Host` by its name. Gives None if the model's process has crashed.
Link = Callable[..., Any]
# A text, one message, or a list of messages.
Turns = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any]] | None
Columns = Mapping[str, Any] | None


class CellFixture:
    """One item of a benchmark, with the model's answer."""

    __slots__ = ("_case", "bench", "id")

    def __init__(self, bench: str, cell_id: str) -> None:
        self.bench = bench
        self.id = cell_id
        self._case: dict[str, Any] = {}

    @property
    def correct(self) -> bool:
        return self.outcome in ("correct", "unlabelled", "inapplicable")

    @property
    def outcome(self) -> str:
        """`correct`, `wrong`, `tie` or `unreadable`. The test of an unscored cell does not run."""
        return str(self._case["outcome"])

    @property
    def subset(self) -> str:
        return str(self._case["subset"])

    @property
    def case(self) -> Mapping[str, Any]:
        """Its line in cases.jsonl: the texts, and the scores or the judge's reply."""
        return self._case

    def __repr__(self) -> str:
        return f"<cell {printable(self.id)}: {self._case.get('outcome', 'not run')}>"


class RewardModel:
    """The run's model, through its cache and limits. A question with no answer fails the test."""

    def __init__(self, link: Link) -> None:
        self._link = link
        # A fork of this process has none of the threads that answer.
        self._pid = os.getpid()

    def prefers(
        self,
        prompt: Turns,
        response: Turns,
        *,
        over: Turns,
        tools: Tools = None,
        columns: Columns = None,
    ) -> bool:
        """Whether `response` wins outright. `columns` are the row's, such as its gold answer."""
        return bool(self._ask("prefers", prompt, tools, columns, response, over))

    def score(
        self, prompt: Turns, response: Turns, *, tools: Tools = None, columns: Columns = None
    ) -> float:
        """The response's score. A judge rates it."""
        return float(self._ask("score", prompt, tools, columns, response))

    def _ask(
        self, question: str, prompt: Turns, tools: Tools, columns: Columns, *responses: Turns
    ) -> Any:
        if os.getpid() != self._pid:
            pytest.fail(
                "reward_model cannot be used in a forked process. Run this test without "
                "--forked, the forked mark or multiprocessing.",
                pytrace=False,
            )
        asked = [_messages(prompt, "user"), tools, dict(columns or {})]
        asked += (_messages(response, "assistant") for response in responses)
        # Only JSON can reach the model's process, whether or not this is a worker.
        reply = self._link("ask", question, *json.loads(json.dumps(asked)))
        if "error" in reply:
            pytest.fail(printable(reply["error"]), pytrace=False)
        return reply["answer"]


REWARD_MODEL = pytest.StashKey[RewardModel]()


def _messages(turns: Turns, role: str) -> list[dict[str, Any]]:
    if isinstance(turns, str):
        return [{"role": role, "content": turns}]
    listed: list[Any] = list(turns) if isinstance(turns, Sequence) else [turns]
    if not listed or not all(map(_is_message, listed)):
        raise TypeError("Give a str, or messages with a `role`, whose `content` is a str or None.")
    return [dict(turn) for turn in listed]


def _is_message(turn: Any) -> bool:
    has_role = isinstance(turn, Mapping) and "role" in turn
    return has_role and isinstance(turn.get("content"), str | None)


# A float as syrupy writes it: alone on its line, or as an item or a value.
_FLOAT = re.compile(r"(?:^|(?<=[ :]))(-?\d+(?:\.\d+(?:e[+-]\d+)?|e[+-]\d+))(?=,$|\Z)", re.M)


class ScoreExtension(AmberSnapshotExtension):
    """syrupy's usual snapshots, in which floats may differ as much as two GPUs' rounding does."""

    relative = 0.01
    absolute = 0.01

    @classmethod
    def within(cls, *, relative: float = 0.0, absolute: float = 0.0) -> type["ScoreExtension"]:
        """This extension with another tolerance. The larger of the two applies."""
        return type(cls.__name__, (cls,), {"relative": relative, "absolute": absolute})

    def matches(self, *, serialized_data: Any, snapshot_data: Any) -> bool:
        new, old = (_FLOAT.split(str(data)) for data in (serialized_data, snapshot_data))
        return new[::2] == old[::2] and all(
            math.isclose(float(a), float(b), rel_tol=self.relative, abs_tol=self.absolute)
            for a, b in zip(new[1::2], old[1::2], strict=True)
        )


def allow_rounding(fixtures: dict[str, Any]) -> None:
    """In a test that asks the model, unless the project gave `snapshot` another extension."""
    snapshot = fixtures.get("snapshot") if "reward_model" in fixtures else None
    if not isinstance(snapshot, SnapshotAssertion) or snapshot.num_executions:
        return
    if snapshot.extension_class is AmberSnapshotExtension:
        fixtures["snapshot"] = snapshot.use_extension(ScoreExtension)
