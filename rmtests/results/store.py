"""Finding, reading and updating snapshots. Each is the file snapshots/NAME/BENCHMARK.json."""

import shlex
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from rmtests.core.errors import UsageError
from rmtests.core.files import short_path, write_atomically
from rmtests.core.text import counted, printable, suggestion
from rmtests.results import served
from rmtests.results.pairing import paired_cells, partners_of
from rmtests.results.snapshot import Snapshot, damaged, dumps, loads
from rmtests.results.withdrawal import RESULTS, SUMMARY
from rmtests.stats.estimates import Table, value_of
from rmtests.stats.regression import Family

FOLDER = "snapshots"
_CHECKPOINT_FILES = ("config.json", "adapter_config.json")
_MAX_BYTES = 500_000_000


def path_of(folder: Path, benchmark: str) -> Path:
    """A benchmark's snapshot, in a snapshot's folder or in a results folder."""
    is_results = (folder / SUMMARY).exists()
    return folder / (records_name(benchmark) if is_results else f"{benchmark}.json")


def records_name(benchmark: str, reference: str = "") -> str:
    """The file of a results folder that holds the same as a snapshot."""
    return ".".join(filter(None, (benchmark, reference, "records")))


def benchmarks_in(folder: Path) -> list[str]:
    if any((folder / name).exists() for name in _CHECKPOINT_FILES) and not _is_ours(folder):
        spec = shlex.quote(f"hf:{folder}")
        raise UsageError(
            f"{folder} is a model's checkpoint, and holds no results. Run it first, with: pytest "
            f"--rm-model {spec} --rm-name NAME. Then give that NAME here. Or run and rank "
            f"checkpoints in one step: rmtests rank --model {spec} --model ..."
        )
    return sorted(path.stem for path in folder.glob("[!.]*.json"))


def _is_ours(folder: Path) -> bool:
    """Under snapshots/, config.json is the snapshot of a benchmark called "config"."""
    return folder.parent.name == FOLDER


def locate(name: str, project: Path) -> Path:
    """A snapshot of that name, else results in that folder or of that name, else that folder."""
    results = [Path(name), project / RESULTS / name]
    # A checkpoint's folder often has the name of its results, and JSON files of its own.
    results.sort(key=lambda folder: not (folder / SUMMARY).exists())
    places = [project / FOLDER / name, *results]
    for folder in places if Path(name).name == name else [Path(name).expanduser()]:
        if (folder / SUMMARY).exists() or benchmarks_in(folder):
            return folder
    root = project / FOLDER
    known = dict.fromkeys(sorted(path.parent.name for path in root.glob("*/*.json")))
    hint = suggestion(name, known) if known else "It has none yet."
    raise UsageError(
        f"There is no snapshot or results folder {name!r}. Snapshots are kept in {root}. {hint} "
        "Record one with: pytest --rm-model SPEC --rm-name NAME --rm-snapshot-update"
    )


def read(path: Path) -> Snapshot:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise damaged(str(path), "it is over 500 MB")
        return loads(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError:
        raise damaged(str(path), "it is not UTF-8") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Restore it.") from None


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, [text])


# A draw takes whole prompts, so the same --rm-max-samples may give a few samples less than before.
_SAME_DRAW = 0.9


def check_replaceable(folder: Path, planned: Mapping[str, Snapshot]) -> None:
    """Refuse to replace a snapshot that is unreadable or has more samples, or cannot be written."""
    for benchmark, old in _existing(folder, planned).items():
        new = planned[benchmark]
        if new.part and len(new.records) < len(old.records) * (_SAME_DRAW if old.part else 1):
            raise UsageError(
                f"The snapshot {folder.name} has {counted(len(old.records), 'sample')} of "
                f"{benchmark}, and this run has only {new.part}, so it is not recorded. Leave out "
                "--rm-max-samples and --rm-subset, or record under another --rm-name. "
                f"{_on_purpose(folder, [benchmark])}"
            )
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(
            f"Cannot write a snapshot to {folder}: {error.strerror}. Make sure that {nearest} "
            "is a writable folder."
        ) from None


def update(folder: Path, snapshots: Mapping[str, Snapshot], *, failed: bool) -> list[str]:
    """Record each benchmark's snapshot, unless a failed run would replace one. Says what it did."""
    replaced = _existing(folder, snapshots)
    if failed and replaced:
        return [
            f"No snapshot was written: this run failed, so {FOLDER}/{folder.name} is kept. "
            f"{_on_purpose(folder, [*replaced])}"
        ]
    recorded = (f"{name}, on {s.part}" if s.part else name for name, s in snapshots.items())
    notices = [f"Recorded in {FOLDER}/{folder.name}: {'; '.join(recorded)}."]
    for name, snapshot in snapshots.items():
        write(path_of(folder, name), dumps(snapshot.without_scores()))
        if name in replaced:
            changes = "; ".join(_changes(replaced[name], snapshot)) or "no result changed"
            notices.append(f"It replaces the snapshot of {name}: {changes}.")
    return notices


def _existing(folder: Path, benchmarks: Mapping[str, object]) -> dict[str, Snapshot]:
    paths = {name: path_of(folder, name) for name in benchmarks}
    return {name: read(path) for name, path in paths.items() if path.exists()}


def _on_purpose(folder: Path, benchmarks: list[str]) -> str:
    files = shlex.join(short_path(path_of(folder, name)) for name in benchmarks)
    return f"To replace it on purpose, delete {files} and run again."


def _changes(old: Snapshot, new: Snapshot) -> Iterator[str]:
    models = [printable(str(side.provenance["model"]), 80) for side in (old, new)]
    if models[0] != models[1]:
        yield f"the model was {models[0]}, and is {models[1]}"
    for then, now in served.changes(*(side.provenance.get("served_by", ()) for side in (old, new))):
        yield printable(f"it was served by {then}, and now by {now}")
    if (before := _headline(old)) != (after := _headline(new)):
        yield f"it had {before}, and now has {after}"
    partners = partners_of(old, new)
    cells = Counter(
        cell.change for cell in paired_cells(partners, new) if cell.before.outcome.measured
    )
    yield from (f"{counted(count, 'cell')} {change}" for change, count in cells.items() if change)
    for side, change in ((new, "added"), (old, "removed")):
        if count := len(side.records) - len(partners):
            yield f"{counted(count, 'sample')} {change}"
    if lost := sum(
        record.complete and not new.records[at].complete for at, record in partners.items()
    ):
        yield f"{counted(lost, 'sample')} now unscored"
    probed, now_probed = ((side.bias or {}).get("probes", {}) for side in (old, new))
    for name, probe in probed.items():
        if name not in now_probed:
            yield f"the probe {name} is no longer in it"
        elif probe["verdict"] != now_probed[name]["verdict"]:
            yield f"the probe {name} was {probe['verdict']}, and is {now_probed[name]['verdict']}"


def _headline(snapshot: Snapshot) -> str:
    records = snapshot.records
    metric = Family(snapshot.metrics(records), snapshot.headline(records)).headline
    if metric is None or (value := value_of(metric, Table(records))) is None:
        return "no headline metric"
    return f"{metric.name} {value:{'.1%' if metric.share else '.3f'}}"
