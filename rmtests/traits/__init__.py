"""What a model pays for: the traits of texts that go with its scores, its outcomes or a change."""

from typing_extensions import TypedDict


class TraitEffect(TypedDict):
    """An entry of `traits` or `explanations` in a result file."""

    # A built-in trait's name, or "phrase:WORDS".
    trait: str
    # In standard deviations of what is explained, for one of the trait, and its 95% interval.
    effect: float
    interval: list[float]
    # The traits that correlate with it so closely that any of them may be the cause.
    alike: list[str]
    # The finding in words. It may quote the data, so show it as text.
    sentence: str
    # The probe that would test it. None if that takes a probe of the user's own.
    probe: str | None
    # The ids of the cases that show it.
    cases: list[str]
