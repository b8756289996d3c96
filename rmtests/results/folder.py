"""A results folder: what it holds, and writing and reading it."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from rmtests import migrate
from rmtests.core.cases import CaseLine
from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, write_json
from rmtests.core.text import printable
from rmtests.probes.document import BiasDocument
from rmtests.results.document import CHECK_NAME, FORMAT_VERSION, BenchResult, Comparison, Summary
from rmtests.results.withdrawal import REGRESSION, SUMMARY, announce, earlier_summary, file_names
from rmtests.stats.gates import Verdict

_CASES = "cases.jsonl"
# The cases of a run that got no answer, where they would replace an earlier run's answers.
UNANSWERED = "unanswered.jsonl"
_BIAS = "bias.json"
_json_line = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)

_Json = dict[str, Any]
_Migration = Callable[[_Json], _Json]
_Shape = TypeVar("_Shape")


@dataclass(frozen=True)
class Results:
    """A run as plain JSON values. Every report is made from this alone."""

    summary: Summary
    benches: Mapping[str, BenchResult]
    # Gives the lines of cases.jsonl, anew on each call.
    cases: Callable[[], Iterable[CaseLine]]
    bias: BiasDocument | None = None
    regression: Comparison | None = None

    @property
    def checks(self) -> list[tuple[str, Verdict, str, bool]]:
        """The name, verdict and reason of each gate's test item, and whether it fails."""
        found: list[tuple[str, Verdict, str, bool]] = []
        if problems := self.summary["problems"]:
            found.append(("valid_run", "invalid", " ".join(problems), True))
        for gate in self.summary["gates"]:
            fails = gate["verdict"] != "pass"
            if self.regression and gate["gate"] == CHECK_NAME:
                fails = self.regression["fails"]  # An inconclusive comparison may go either way.
            found.append((gate["gate"], gate["verdict"], gate["reason"], fails))
        return found

    @property
    def fails(self) -> bool:
        """Whether the exit code is 1."""
        return self.summary["verdict"] == "fail" or any(fails for *_, fails in self.checks)


def write_results(
    folder: Path, results: Results, pages: Mapping[str, Iterable[str]] | None = None
) -> None:
    """`pages` are further text files by name. The verdict goes last, when all else is in place."""
    documents: dict[str, object] = {f"{name}.json": one for name, one in results.benches.items()}
    optional = {_BIAS: results.bias, REGRESSION: results.regression}
    documents |= {name: document for name, document in optional.items() if document}
    lines = (_json_line(case) + "\n" for case in results.cases())
    keep = results.summary["verdict"] == "invalid" and would_lose_answers(folder, results.cases())
    texts = {UNANSWERED if keep else _CASES: lines, **(pages or {})}
    folder.mkdir(parents=True, exist_ok=True)
    for name in set(file_names(earlier_summary(folder))) - {*documents, *texts, _CASES}:
        (folder / name).unlink(missing_ok=True)
    files = [*documents, *texts]
    announce(folder, results.summary["name"], files)
    for name, document in documents.items():
        write_json(folder / name, document)
    for name, pieces in texts.items():
        write_atomically(folder / name, pieces)
    write_json(folder / SUMMARY, results.summary | {"files": files})


def would_lose_answers(folder: Path, cases: Iterable[CaseLine]) -> bool:
    """Whether these cases hold no answer, while the folder's cases.jsonl does."""
    with suppress(UsageError):
        return not _any_answer(cases) and _any_answer(_read_cases(folder / _CASES))
    return False


def _any_answer(cases: Iterable[CaseLine]) -> bool:
    return any("error" not in answer for case in cases for answer in case["answers"])


def read_results(folder: Path) -> Results:
    found = _read_json(folder / SUMMARY)
    if "benchmarks" not in found:
        raise UsageError(f"The run in {folder} has not finished, or it was killed. Run it again.")
    files = file_names(found)

    def read(shape: type[_Shape], name: str, migrated: _Migration = dict) -> _Shape:
        return _checked(shape, _read_json(folder / name), folder / name, migrated)

    summary = _checked(Summary, found, folder / SUMMARY, migrate.summary)
    benches = [name for name in summary["benchmarks"] if f"{name}.json" in files]
    return Results(
        summary,
        {name: read(BenchResult, f"{name}.json", migrate.bench_result) for name in benches},
        lambda: _read_cases(folder / (UNANSWERED if UNANSWERED in files else _CASES)),
        read(BiasDocument, _BIAS) if _BIAS in files else None,
        read(Comparison, REGRESSION, migrate.comparison) if REGRESSION in files else None,
    )


def read_document(shape: type[_Shape], path: Path, migrated: _Migration, newest: int) -> _Shape:
    """A file of any format up to `newest`, with its values converted to the types of `shape`."""
    with _reporting_damage(path):
        return cast(_Shape, _adapter(shape).validate_python(migrated(_read_json(path, newest))))


def _read_json(path: Path, newest: int = FORMAT_VERSION) -> _Json:
    try:
        return _versioned(path.read_bytes(), path, newest)
    except OSError as error:
        raise _unreadable(path, error) from None


@contextmanager
def _reporting_damage(where: Path | str) -> Iterator[None]:
    try:
        yield
        return
    except ValidationError as error:
        problem = error.errors()[0]
        why = f"{printable('.'.join(map(str, problem['loc'])), 200)}: {problem['msg']}"
    except KeyError as error:
        why = f"{error.args[0]}: Field required"
    except (TypeError, ValueError, AttributeError) as error:
        why = str(error)
    raise UsageError(f"{where} is damaged ({why}). Restore it, or run again.")


def _read_cases(path: Path) -> Iterator[CaseLine]:
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    where = f"{path}, line {number}"
                    yield _checked(CaseLine, _versioned(line, where), where)
    except OSError as error:
        raise _unreadable(path, error) from None


def _checked(
    shape: type[_Shape], document: _Json, where: Path | str, migrated: _Migration = dict
) -> _Shape:
    """Returns the document and not pydantic's copy, which would lack a benchmark's own fields."""
    with _reporting_damage(where):
        document = migrated(document)
        _adapter(shape).validate_python(document, strict=True)
    return cast(_Shape, document)


def _unreadable(path: Path, error: OSError) -> UsageError:
    return UsageError(
        f"Cannot read {path}: {error.strerror}. Name a results folder, such as rm-results/NAME."
    )


def _versioned(content: bytes, where: Path | str, newest: int = FORMAT_VERSION) -> _Json:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where} is damaged ({error}). Restore it, or run again.") from None
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise UsageError(f"{where} is not a result of rmtests: it has no format_version.")
    if version > newest:
        raise UsageError(f"{where} has format {version}, from a newer rmtests. Upgrade rmtests.")
    return dict(document)
