"""A judge's options."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from rmtests.core.questions import Verdict
from rmtests.models.remote.model import RemoteOptions

# The budget, the cache and the reader of replies all depend on these.
_RESERVED = {
    "model": "give the model's name as `model`",
    "messages": "use `template` and `system`",
    "temperature": "use the option `temperature`",
    "max_tokens": "use the option `max_tokens`",
    "max_completion_tokens": "use the option `max_tokens`",
    "n": "use the option `repeats`",
    "stream": "replies are read whole",
}
_VERDICTS: dict[str, Verdict] = {"a": "A", "b": "B", "tie": "tie"}

# A file's path, or the messages themselves.
PromptSource = str | list[dict[str, str]]


class JudgeOptions(RemoteOptions):
    # Unset, these two follow the benchmark or a default. Null leaves them out of the request.
    temperature: float | None = Field(None, ge=0, le=2, strict=True)
    max_tokens: int | None = Field(None, gt=0, strict=True)
    mode: Literal["compare", "rate"] = "compare"
    order: Literal["seeded", "both"] = "seeded"
    verdict: Literal["text", "logprobs"] = "text"
    verdict_field: str | None = Field(None, min_length=1)
    verdict_pattern: str | None = Field(None, min_length=1, max_length=2000)
    verdict_labels: dict[str, float | str] | None = Field(None, min_length=2)
    repeats: int = Field(1, ge=1, le=100, strict=True)
    response_format: dict[str, JsonValue] | None = None
    scale: tuple[int, int] = (1, 10)
    system: str | None = None
    template: PromptSource | None = None
    rating_template: PromptSource | None = None
    critic_template: PromptSource | None = None
    stories_template: PromptSource | None = None
    placeholders: dict[str, str] = Field(default_factory=dict)

    @property
    def has_custom_format(self) -> bool:
        return bool(self.verdict_field or self.verdict_pattern or self.verdict_labels)

    def pair_labels(self) -> dict[str, Verdict]:
        return {word: _VERDICTS[v.casefold()] for word, v in self._labels() if isinstance(v, str)}

    def score_labels(self) -> dict[str, float]:
        return {word: value for word, value in self._labels() if not isinstance(value, str)}

    def _labels(self) -> list[tuple[str, float | str]]:
        return [(word.strip().casefold(), v) for word, v in (self.verdict_labels or {}).items()]

    @field_validator("verdict_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        if pattern is None:
            return None
        import regex

        try:
            groups = regex.compile(pattern).groups
        except (regex.error, RecursionError, OverflowError) as error:
            raise ValueError(f"it is no regular expression ({error})") from None
        if groups != 1:
            raise ValueError(
                f"it has {groups} groups. Put one pair of parentheses around the verdict, and "
                "write any other as (?:...)"
            )
        return pattern

    @field_validator("verdict_labels")
    @classmethod
    def _check_labels(cls, labels: dict[str, Any] | None) -> dict[str, Any] | None:
        values = list((labels or {}).values())
        if any(isinstance(value, str) and value.casefold() not in _VERDICTS for value in values):
            raise ValueError('each word must mean "A", "B", "tie" or a number, as in {yes = 1}')
        if len({word.strip().casefold() for word in labels or ()} - {""}) < len(values):
            raise ValueError("a word is empty, or is there twice in another letter case")
        if len({value for value in values if not isinstance(value, str)}) == 1:
            raise ValueError("it needs two different numbers, as in {yes = 1, no = 0}")
        return labels

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if reserved := next((name for name in _RESERVED if name in self.extra_body), None):
            raise ValueError(f"'extra_body' cannot hold {reserved!r}: {_RESERVED[reserved]}")
        if self.response_format is not None and "response_format" in self.extra_body:
            raise ValueError("Give 'response_format' as an option or in 'extra_body', not both")
        if self.scale[0] >= self.scale[1]:
            raise ValueError("'scale' is the lowest rating, then the highest, as in [1, 10]")
        if self.mode == "rate" and self.template and self.rating_template:
            raise ValueError("With mode = 'rate', give 'template' or 'rating_template', not both")
        if self.verdict_field and self.verdict_pattern:
            raise ValueError("Give 'verdict_field' or 'verdict_pattern', not both")
        if self.verdict == "logprobs" and self.has_custom_format:
            raise ValueError(
                "verdict = 'logprobs' reads A or B. Remove it, or the verdict_ options"
            )
        return self
