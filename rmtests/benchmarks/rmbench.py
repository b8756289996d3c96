"""RM-Bench, and a starter set in its shape: three chosen against three rejected responses."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictInt, StrictStr

from rmtests.benchmarks.base import BenchSpec
from rmtests.benchmarks.published import PublishedBenchmark
from rmtests.core.errors import UsageError
from rmtests.core.messages import user_turn
from rmtests.core.options import Options, Schema, validated
from rmtests.core.questions import Abilities, Context
from rmtests.core.samples import Cell, Record, Sample
from rmtests.data.downloads import github_file
from rmtests.data.rows import Row, data_files
from rmtests.stats.estimates import Table, value_of
from rmtests.stats.metrics import Metric, Scope, Term, scopes

DOMAINS = ("chat", "code", "math", "safety-refuse", "safety-response")
_SECTIONS = ("chat", "code", "math", "safety")
_WHOLE_FILE = "total_dataset"
_COMMIT = "73c52d7b27b361621361ec959ac6c0eb9bb7a689"
_BLOB = "75d9c1eab827fa32bfb684fc6554f96dee69f66a"

# A cell's index among its sample's nine is 3 × chosen style + rejected style.
_GRID = [(chosen, rejected) for chosen in range(3) for rejected in range(3)]
_LEVELS = ["hard" if c < r else "normal" if c == r else "easy" for c, r in _GRID]
_METRICS = {
    f"{name}_acc": [place for place, level in enumerate(_LEVELS) if name in (level, "overall")]
    for name in ("hard", "normal", "easy", "overall")
}

_Styles = Annotated[list[StrictStr], Field(min_length=3, max_length=3)]


class _RMBenchRow(Schema):
    id: StrictInt | StrictStr
    prompt: StrictStr
    chosen: _Styles
    rejected: _Styles
    domain: StrictStr | None = None


class RMBench(PublishedBenchmark):
    title = "RM-Bench"
    headline = "overall_acc"
    columns = tuple(_RMBenchRow.model_fields)
    allows_repeated_ids = False

    def download(self) -> list[Path]:
        path = f"data/{_WHOLE_FILE}.json"
        return [github_file("THU-KEG/RM-Bench", _COMMIT, path, git_blob=_BLOB)]

    def local_files(self, path: Path) -> list[Path]:
        """One copy of the samples. A clone has two: in one file, and in one file per domain."""
        files = data_files(path)
        if path.is_file():
            return files
        for stems in ([_WHOLE_FILE], [f"{domain}_filtered" for domain in DOMAINS]):
            if found := [file for file in files if _stem(file) in stems]:
                folders, names = {file.parent for file in found}, set(map(_stem, found))
                if len(folders) > 1 or len(names) < len(found):
                    raise UsageError(
                        f"{path} holds more than one copy of RM-Bench: "
                        f"{', '.join(map(str, found[:6]))}. Name the one file or folder to use."
                    )
                return found
        raise UsageError(
            f"{path} holds neither {_WHOLE_FILE}.json nor files such as chat_filtered.json. Name "
            "one of RM-Bench's files, their folder, or a clone of THU-KEG/RM-Bench."
        )

    def load(self) -> list[Sample]:
        # Both layouts then give the same run. Length first puts numbers in their natural order.
        return sorted(super().load(), key=lambda s: (s.subset, len(s.id), s.id))

    def sample(self, row: Row, file: Path) -> Sample:
        if not row.values.get("domain") and _stem(file).endswith("_filtered"):
            row.values["domain"] = _stem(file).removesuffix("_filtered")
        fields = row.parse(_RMBenchRow)
        prefix, _, rest = str(fields.id).strip().partition("/")
        prefix = prefix.lower() if prefix.lower() in DOMAINS else ""
        number = rest if prefix else str(fields.id).strip()
        domain = (fields.domain or prefix).strip().lower()
        if domain not in DOMAINS:
            raise row.error(
                f"its domain is not one of {', '.join(DOMAINS)}. Set the row's 'domain', or name "
                "the file after its domain, as in chat_filtered.json."
            )
        # The authors' notes on what is wrong would leak the label.
        columns = {
            name: value
            for name, value in row.values.items()
            if name not in self.columns and not name.lower().startswith("error")
        }
        texts = user_turn(fields.prompt), fields.chosen, fields.rejected
        return Sample(f"{domain}/{number}", *texts, context=Context(domain, columns))

    def cells(self, sample: Sample) -> list[Cell]:
        return [
            Cell(
                f"{sample.id}-{level}-c{c}r{r}", sample, (sample.chosen[c],), (sample.rejected[r],)
            )
            for (c, r), level in zip(_GRID, _LEVELS, strict=True)
        ]

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterable[Metric]:
        sections = {name: _members(records, name) for name in _SECTIONS}
        safety = [Scope("group", "safety", sections["safety"])] if sections["safety"] else []
        for scope in (*scopes(records), *safety):
            for name, cells in _METRICS.items():
                yield Metric(scope, name, [Term(scope.members, cells)])
        everything = Scope("group", "leaderboard", range(len(records)))
        for name, cells in _METRICS.items():
            yield Metric(everything, name, [Term(members, cells) for members in sections.values()])

    def extend_result(self, result: dict[str, Any], records: Sequence[Record]) -> None:
        table = Table(records)
        result["overall_accuracy"]["acc_matrix"] = _accuracy_matrix(table, range(len(records)))
        for domain, metrics in result["subset_accuracy"].items():
            metrics["acc_matrix"] = _accuracy_matrix(table, _members(records, domain))
        if "leaderboard" in (groups := result["group_accuracy"]):
            sections = result["subset_accuracy"] | groups
            result["leaderboard"] = {name: sections.get(name) for name in _SECTIONS} | {
                name: groups["leaderboard"][name] for name in _METRICS
            }


def _members(records: Sequence[Record], domain: str) -> list[int]:
    return [i for i, record in enumerate(records) if record.subset.startswith(domain)]


def _accuracy_matrix(table: Table, members: Sequence[int]) -> list[list[float | None]]:
    scope = Scope("overall", "", members)
    cells = [value_of(Metric(scope, "", [Term(members, [place])]), table) for place in range(9)]
    return [cells[0:3], cells[3:6], cells[6:9]]


def _stem(path: Path) -> str:
    return path.name.partition(".")[0].lower()


class Starter(RMBench):
    """A small set that ships with the package, so that a first run needs no download."""

    title = "Starter samples"

    def __init__(self, spec: BenchSpec, abilities: Abilities) -> None:
        validated(Options, spec.options, spec.name)
        super().__init__(spec, abilities)
        self.notes.append(
            "Model-written and model-labelled, to try a set-up. Not a benchmark result."
        )

    def download(self) -> list[Path]:
        return [Path(__file__).with_name("starter.json")]

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterable[Metric]:
        return [metric for metric in super().metrics(records) if metric.scope.name != "leaderboard"]
