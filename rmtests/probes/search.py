"""Drawing from a strategy by a seed."""

from typing import Generic, TypeVar

from hypothesis import strategies as st

from rmtests.probes import shrinker

_Value = TypeVar("_Value")


class Drawer(Generic[_Value]):
    def draw(self, strategy: st.SearchStrategy[_Value], seed: str) -> _Value | None:
        return next(iter(shrinker.draw(strategy, seed)), None)
