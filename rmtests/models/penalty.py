"""A penalty for length and markup, its file, and the `penalised:` model that subtracts it."""

import math
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from rmtests.core.errors import UsageError
from rmtests.core.options import Options, json_object, validated
from rmtests.core.prose import Prose
from rmtests.core.text import printable

FORMAT_VERSION = 1
LengthUnit = Literal["characters", "words", "log_characters"]
MarkupUnit = Literal["count", "log_count"]
FEATURES = ("length", "headings", "bullets", "bold", "emoji")
_SIGNIFICANT_DIGITS = 13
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

    def of(self, response: str) -> float:
        weighted = zip(FEATURES, self.features(response), strict=True)
        return math.fsum(getattr(self, name) * amount for name, amount in weighted)

    def applied(self, score: float, response: str) -> float:
        penalised = score - self.of(response)
        if not (score and math.isfinite(score)):
            return penalised
        # Where the penalty cancels a bias exactly, rounding errors must not pick a winner.
        return round(penalised, _SIGNIFICANT_DIGITS - math.ceil(math.log10(abs(score))))


class PenaltyFile(BaseModel):
    model_config = ConfigDict(defer_build=True)

    # As for --rm-model. Its paths are relative to `folder`, which is relative to this file.
    model: str | dict[str, Any]
    folder: str = "."
    penalty: Penalty
    format_version: int = Field(strict=True)


def read_penalty(path: Path) -> PenaltyFile:
    where = printable(str(path), 300)
    try:
        if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
            raise UsageError(f"{where} is not a penalty's file. Make one with `rmtests penalty`.")
        document = json_object(path.read_text(encoding="utf-8-sig"), where)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{where} cannot be read ({error}). Save it as JSON in UTF-8.") from None
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UsageError(f"{where} has format {version}, from a newer rmtests. Upgrade rmtests.")
    return validated(PenaltyFile, document, where)
