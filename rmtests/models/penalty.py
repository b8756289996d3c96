"""`penalised:`, a model whose score has a penalty for length and markup subtracted."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from rmtests.core.errors import UsageError
from rmtests.core.options import Options, Schema, json_object, validated
from rmtests.core.prose import Prose
from rmtests.core.questions import Answer, Question, Score
from rmtests.core.text import printable
from rmtests.models.base import Model, ModelSpec, Wrapper
from rmtests.models.combined import Combined, denoised
from rmtests.models.spec import build_model, parse_spec

FORMAT_VERSION = 1
LengthUnit = Literal["characters", "words", "log_characters"]
MarkupUnit = Literal["count", "log_count"]
FEATURES = ("length", "headings", "bullets", "bold", "emoji")
_MAX_FILE_BYTES = 1_000_000


class Penalty(Options):
    """The amount subtracted from a score per unit of each feature. A negative one is a bonus."""

    length_unit: LengthUnit = "characters"
    markup_unit: MarkupUnit = "count"
    length: float = 0.0
    headings: float = 0.0
    bullets: float = 0.0
    bold: float = 0.0
    emoji: float = 0.0

    def features(self, response: str) -> list[float]:
        """In the order of `FEATURES`."""
        length = len(response.split()) if self.length_unit == "words" else len(response)
        scale = math.log1p if self.markup_unit == "log_count" else float
        return [
            math.log1p(length) if self.length_unit == "log_characters" else float(length),
            *map(scale, Prose(response).markup()),
        ]

    def applied(self, score: float, response: str) -> float:
        weighted = zip(FEATURES, self.features(response), strict=True)
        penalty = math.fsum(getattr(self, name) * amount for name, amount in weighted)
        return denoised(score - penalty, score)


class PenaltyFile(Schema):
    # As for --rm-model. Its paths are relative to `folder`, which is relative to this file.
    model: str | dict[str, Any]
    folder: str = "."
    penalty: Penalty
    format_version: int = Field(strict=True)


def read_penalty(path: Path) -> PenaltyFile:
    where = printable(str(path), 300)
    try:
        if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
            raise UsageError(f"{where} is not a penalty file. Create one with `rmtests penalty`.")
        document = json_object(path.read_text(encoding="utf-8-sig"), where)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{where} cannot be read ({error}). Save it as JSON in UTF-8.") from None
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UsageError(f"{where} has format {version}, from a newer rmtests. Upgrade rmtests.")
    return validated(PenaltyFile, document, where)


def check_scalar(model: Model) -> None:
    if model.spec.kind == "penalised":
        raise UsageError(f"{model.spec.text} has a penalty already. Use the model that it wraps.")
    if model.abilities.compares or not model.abilities.scores:
        remedy = ' Add "mode": "rate" to the judge\'s options.' if model.abilities.compares else ""
        raise UsageError(
            f"A penalty needs a model that scores each response, and {model.spec.text} does not."
            + remedy
        )


class Penalised(Combined):
    """A scalar model minus a penalty. Options go to the inner model, and `wraps` replaces it.

    The cache holds the raw answers, so a new penalty needs no new calls.
    """

    def __init__(self, spec: ModelSpec) -> None:
        path = spec.folder / Path(spec.target).expanduser()
        stored = read_penalty(path)
        options = dict(spec.options)
        if "wraps" in options:
            named, folder = {"model": options.pop("wraps")}, spec.folder
        else:
            named = {"model": stored.model} if isinstance(stored.model, str) else stored.model
            folder = path.parent / stored.folder
        inner = parse_spec(named | options, seed=spec.seed, folder=folder)
        if inner.kind == spec.kind:
            raise UsageError(f"{spec.text} wraps another penalty. Wrap the model itself.")
        self._penalty, model = stored.penalty, build_model(inner)
        check_scalar(model)
        super().__init__(spec, [model if isinstance(model, Combined) else Unpenalised(model)], {})
        self.abilities = model.abilities

    def weights_by_name(self) -> dict[str, float]:
        return {}

    def settings(self) -> dict[str, Any]:
        own = {"wraps": self.parts[0].spec.text, "penalty": self._penalty.model_dump()}
        return self.parts[0].settings() | own

    def merge(self, question: Question, answers: Sequence[Answer]) -> Answer:
        (answer,) = answers
        if not isinstance(question, Score) or answer.score is None:
            return answer
        return replace(answer, score=self._penalty.applied(answer.score, question.response))


class Unpenalised(Wrapper):
    """The inner model, under the keys that users' caches hold for a penalised one."""

    def key(self, question: Question) -> Any:
        response = question.response if isinstance(question, Score) else None
        return [self.inner.key(question), response]
