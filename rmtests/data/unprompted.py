"""Samples without a prompt. Statistics and probes count by prompt, so each needs one of its own."""

from dataclasses import fields
from typing import Any

from rmtests.core.messages import Message
from rmtests.core.samples import Sample
from rmtests.core.text import digest


class _OwnPrompt(tuple[Message, ...]):
    """The same turns for the model in every row, but equal only within one unit."""

    unit = ""

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and getattr(other, "unit", "") == self.unit

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.unit)


class _Unprompted(Sample):
    __slots__ = ()

    def prompt_digest(self) -> str:
        return getattr(self.prompt, "unit", "")


def as_own_unit(sample: Sample, group: str = "") -> Sample:
    """Without a prompt, only samples of one group, or else with the same texts, are one unit."""
    has_prompt = any(turn.content for turn in sample.prompt if turn.role != "system")
    if has_prompt or isinstance(sample, _Unprompted):
        return sample
    prompt = _OwnPrompt(sample.prompt)
    prompt.unit = digest(group or sorted([*sample.responses, *sample.steps]))[:12]
    values: dict[str, Any] = {field.name: getattr(sample, field.name) for field in fields(sample)}
    values["prompt"] = prompt
    return _Unprompted(**values)
