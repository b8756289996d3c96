"""Drawing from a hypothesis strategy by a seed, and shrinking what was drawn.

An ordinary hypothesis test will not do. Its draws follow the constants in whichever modules are
loaded, it writes a .hypothesis folder, and it reseeds `random` under a model that may be running.

hypothesis is slow to import, so import this module only where a search starts.
"""

import contextlib
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeVar

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import UnsatisfiedAssumption

from rmtests.probes.examples import ENTROPY_BYTES, Choices, Edit, Editor, Example, Skip, entropy

_Value = TypeVar("_Value")

# Not the profile that the user has loaded for their own tests.
_SETTINGS = hypothesis.settings(
    hypothesis.settings.get_profile("default"),
    database=None,
    deadline=None,
    max_examples=10_000,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)


class _DrawnChoices(Choices):
    """Choices that hypothesis makes, and so can shrink."""

    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def below(self, count: int) -> int:
        return self._draw(st.integers(0, count - 1))

    def draw(self, strategy: st.SearchStrategy[_Value]) -> _Value:
        return self._draw(strategy)


@st.composite
def edits_of(draw: st.DrawFn, editor: Editor, example: Example) -> Edit:
    try:
        return editor(example, _DrawnChoices(draw))
    except Skip:
        hypothesis.reject()


def subsets_of(names: Sequence[str]) -> st.SearchStrategy[tuple[str, ...]]:
    """Nested by halves, so that hypothesis drops a whole half before it tries single names."""
    if len(names) == 1:
        return st.booleans().map(lambda kept: tuple(names) if kept else ())
    half = len(names) // 2
    halves = st.tuples(subsets_of(names[:half]), subsets_of(names[half:]))
    return halves.map(lambda parts: parts[0] + parts[1])


def draw(strategy: st.SearchStrategy[_Value], seed: str) -> _Value:
    """The seed's value. Raises `Skip` if the strategy's filters reject it."""
    drawn: list[_Value] = []
    try:
        shrink(strategy, seed, drawn.append)
    except (ImportError, AttributeError, TypeError):  # A release with other internals.
        # The public entry for fuzzers gives the same value, but reseeds `random` meanwhile.
        @_SETTINGS
        @hypothesis.given(strategy)
        def receive(value: _Value) -> None:
            drawn.append(value)

        receive.hypothesis.fuzz_one_input(entropy(seed))  # type: ignore[attr-defined]
    if not drawn:
        raise Skip("left unchanged")
    return drawn[0]


def shrink(
    strategy: st.SearchStrategy[_Value], seed: str | None, holds: Callable[[_Value], bool | None]
) -> None:
    """Offers `holds` the value drawn for `seed`, then ever simpler ones than the last that it took.

    With no seed, every boolean starts as true. `holds` may raise to end the search.

    This is the only use of hypothesis's internals: its public ways to shrink all run a test, which
    reseeds `random` and numpy around each call of `holds`.
    """
    from hypothesis.control import BuildContext
    from hypothesis.internal.conjecture.data import ConjectureData, Status
    from hypothesis.internal.conjecture.engine import ConjectureRunner, RunIsComplete
    from hypothesis.internal.conjecture.providers import BytestringProvider

    bytestring = b"\xff" * ENTROPY_BYTES if seed is None else entropy(seed)

    class Seeded(BytestringProvider):
        def __init__(self, data: ConjectureData, /) -> None:
            super().__init__(data, bytestring=bytestring)

    def offer(data: ConjectureData) -> None:
        try:
            with BuildContext(data, wrapped_test=offer):
                value = data.draw(strategy)
        except UnsatisfiedAssumption:
            data.mark_invalid()
        if not holds(value):
            data.mark_invalid()

    def taken(result: Any) -> bool:
        return bool(result.status is Status.VALID)

    runner = ConjectureRunner(
        offer, settings=_SETTINGS, random=Random(seed or ""), ignore_limits=True
    )
    runner.provider = Seeded
    with contextlib.suppress(RunIsComplete):
        first = ConjectureData(random=None, provider=Seeded)
        runner.test_function(first)
        if taken(first):
            runner.shrink(first, taken)
