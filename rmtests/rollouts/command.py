"""`rmtests audit`, and the same from Python."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, write_json, writing
from rmtests.core.text import printable_lines, suggestion
from rmtests.models.spec import ModelLike
from rmtests.reports import console, html
from rmtests.reports.view import Note
from rmtests.results.withdrawal import REPORT_PAGE, RESULTS, SUMMARY, earlier_summary
from rmtests.rollouts import audit as analysis
from rmtests.rollouts.comparison import Comparison
from rmtests.rollouts.document import AUDIT_FILE, RESCORED_FILE, Audit
from rmtests.rollouts.gates import parse_gates, plan_gates, with_verdict
from rmtests.rollouts.logs import Log
from rmtests.rollouts.report import report_view, terminal_view
from rmtests.rollouts.rescoring import Rescorer, plan_model
from rmtests.run.config import Config, find_config
from rmtests.settings import FLAGS

_COLUMNS = ("label", "prompt", "response", "step", "group")
# The options of a run that apply to the model that scores the rollouts again.
_MODEL_OPTIONS = (
    *("max_samples", "seed", "base_url", "max_calls", "budget", "min_coverage"),
    *("concurrency", "rpm", "version", "cache", "fresh", "resume"),
)
_UNFINISHED = "The last audit failed to start, has not finished, or was killed."


class AuditResult(Mapping[str, Any]):
    """What `audit` found. As a mapping, it is audit.json."""

    def __init__(self, document: Audit) -> None:
        self._document = document
        # "pass", "fail" or "invalid", and "undecided" without a gate.
        self.verdict: str = document.get("verdict", "undecided")
        self.reason: str = document.get("reason", "The audit has no gate.")
        self.gates: list[Any] = document.get("gates", [])

    @property
    def passed(self) -> bool:
        """Whether `rmtests audit` would have exited with 0."""
        return self.verdict in ("pass", "undecided")

    def __bool__(self) -> bool:
        # A mapping that is not empty is true, and `assert audit(...)` would always pass.
        return self.passed

    def __getitem__(self, field: str) -> Any:
        return cast(Mapping[str, Any], self._document)[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._document)

    def __len__(self) -> int:
        return len(self._document)

    def __repr__(self) -> str:
        return console.render(terminal_view(self._document))


def audit(
    path: str | os.PathLike[str],
    *,
    gates: str | Sequence[str] = (),
    model: ModelLike | None = None,
    reward: str | Sequence[str] = (),
    results: str | os.PathLike[str] | None = None,
    **options: Any,
) -> AuditResult:
    """Audit the rollout logs of an RL run, as `rmtests audit` does.

    `model` is as for `evaluate`, and scores the rollouts again. `options` are the command's other
    flags, such as `label` and `max_samples`. The config is not read, and files are written only if
    `results` is given.

    Raises `UsageError`, before any call, for a wrong option or log, or a gate that the log cannot
    decide.
    """
    known = (*_COLUMNS, *_MODEL_OPTIONS)
    for key in (key for key in options if key not in known):
        raise UsageError(f"audit takes no {key!r}. {suggestion(key, ['gates', *known])}")
    if not isinstance(path, str | os.PathLike):
        raise UsageError("audit reads files. Give the path of a log, or of its folder.")
    flags = {key: str(v) if hasattr(v, "__fspath__") else v for key, v in options.items()}
    for key, value in (("gates", gates), ("reward", reward)):
        flags[key] = [value] if isinstance(value, str) else list(value)
    folder = None if results is None else Path(results).expanduser()
    return AuditResult(cast(Audit, _run(os.fspath(path), model, flags, Config(), folder)))


def run_audit(path: str, flags: Mapping[str, Any]) -> int:
    """Print the audit, and return the exit code. A flag that was not given is None."""
    config = find_config()
    folder = Path(flags["results"] or config.folder / RESULTS / "audit")
    document = _run(path, flags["model"], flags, config, None if flags["dry_run"] else folder)
    if isinstance(document, list):
        print(printable_lines("\n".join(document)))
        return 0
    link = Note(f"Report: {os.path.relpath(folder / REPORT_PAGE)}")
    console.show([*terminal_view(document), link])
    return int(not AuditResult(document).passed)


def _run(
    path: str,
    model: ModelLike | None,
    flags: Mapping[str, Any],
    config: Config,
    folder: Path | None,
) -> Audit | list[str]:
    """The audit, or the lines of a dry run."""
    if folder:
        _claim(folder)
    if not path:
        raise UsageError("PATH is empty. If it comes from a CI variable, set that variable.")
    options = {
        key: flags[key] for key in (*_MODEL_OPTIONS, "dry_run") if flags.get(key) is not None
    }
    if model is None and (key := next((key for key in options if options[key] is not False), None)):
        raise UsageError(f"--{FLAGS[key].name} is for scoring the rollouts again. Add --model.")
    parsed = parse_gates(flags["gates"], has_model=model is not None)
    plan = None if model is None else plan_model(model, options, config)
    columns = {role: flags[role] for role in _COLUMNS if flags.get(role) is not None}
    log = Log(Path(path).expanduser(), columns, flags["reward"])
    tally = analysis.tally_of(log)
    document = analysis.audit(log, tally)
    gates = plan_gates(parsed, document, has_model=plan is not None)
    if plan is None:
        return _written(with_verdict(document, gates, {}, []), folder)
    rescorer = Rescorer(plan, log, tally)
    if plan.settings.dry_run:
        return rescorer.dry_run()
    scores = rescorer.run()
    comparison = Comparison(log, tally, scores)
    if folder:
        with writing(folder / RESCORED_FILE, "--results"):
            write_atomically(folder / RESCORED_FILE, comparison.lines())
    else:
        deque(comparison.lines(), maxlen=0)
    readings = comparison.readings()
    document["rescored"] = comparison.document(document, readings)
    faults = comparison.faults(readings) if gates else ()
    return _written(with_verdict(document, gates, readings, [*scores.problems, *faults]), folder)


def _claim(folder: Path) -> None:
    """Before any call: prove that the folder can be written, and withdraw its last verdict."""
    if (folder / SUMMARY).exists():
        raise UsageError(f"{folder} holds the results of a run. Choose another --results.")
    earlier = earlier_summary(folder, AUDIT_FILE)
    with writing(folder / AUDIT_FILE, "--results"):
        if not os.access(folder, os.W_OK):
            raise PermissionError("the folder is read-only")
        if "verdict" in earlier:
            withdrawn = {"verdict": "invalid", "reason": _UNFINISHED, "gates": []}
            write_json(folder / AUDIT_FILE, earlier | withdrawn)
            page = html.standalone_page("Audit", [], [Note(_UNFINISHED)], "invalid")
            write_atomically(folder / REPORT_PAGE, [page])


def _written(document: Audit, folder: Path | None) -> Audit:
    if folder:
        title, banner = f"Audit of {document['name']}", [Note(document.get("reason", ""))]
        verdict = document.get("verdict", "")
        page = html.standalone_page(title, report_view(document), banner, verdict)
        with writing(folder / AUDIT_FILE, "--results"):
            write_json(folder / AUDIT_FILE, document)
            write_atomically(folder / REPORT_PAGE, [page])
            if "rescored" not in document:
                (folder / RESCORED_FILE).unlink(missing_ok=True)
    return document
