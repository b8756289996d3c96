"""`rmtests audit`, and the same from Python."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, write_json, writing
from rmtests.core.text import printable_lines, suggestion
from rmtests.models.spec import ModelLike
from rmtests.reports import console, html
from rmtests.reports.view import Note
from rmtests.results.withdrawal import REPORT_PAGE, RESULTS, SUMMARY, earlier_summary
from rmtests.rollouts import MODEL_OPTIONS
from rmtests.rollouts.audit import audit_log, is_label_fooled
from rmtests.rollouts.comparison import Comparison
from rmtests.rollouts.document import AUDIT_FILE, RESCORED_FILE, Audit
from rmtests.rollouts.gates import add_verdict, plan_gates
from rmtests.rollouts.logs import Log
from rmtests.rollouts.report import report_page, terminal_view
from rmtests.rollouts.rescoring import Rescoring, plan_model
from rmtests.rollouts.tally import Tally
from rmtests.run.config import Config, find_config
from rmtests.settings import FLAGS

_COLUMNS = ("label", "prompt", "response", "step", "group")
_MODEL_OPTIONS = ("max_samples", *MODEL_OPTIONS)
_LABEL_IGNORED = (
    " The log's label is ignored, because this may fool it too. If the label comes from an "
    "independent check, name it with --label."
)
_UNFINISHED = "The last audit failed to start, has not finished, or was killed."


class AuditResult(dict[str, Any]):
    """What `audit` found: the content of audit.json."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        super().__init__(document)
        # "pass", "fail" or "invalid", and "undecided" without a gate.
        self.verdict: str = self.get("verdict", "undecided")
        self.reason: str = self.get("reason", "The audit has no gate.")
        self.gates: list[Any] = self.get("gates", [])
        # Whether `rmtests audit` would have exited with 0.
        self.passed = self.verdict in ("pass", "undecided")

    def __bool__(self) -> bool:
        # A dict that is not empty is true, and `assert audit(...)` would always pass.
        return self.passed

    def __repr__(self) -> str:
        return console.render(terminal_view(cast(Audit, self)))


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
    known = [key for key in (*_COLUMNS, *_MODEL_OPTIONS) if key != "dry_run"]
    for key in (key for key in options if key not in known):
        raise UsageError(f"audit() has no argument {key!r}. {suggestion(key, ['gates', *known])}")
    if not isinstance(path, str | os.PathLike):
        raise UsageError("audit() reads files. Give the path of a log, or of its folder.")
    flags = {key: str(v) if hasattr(v, "__fspath__") else v for key, v in options.items()}
    for key, value in (("gates", gates), ("reward", reward)):
        flags[key] = [value] if isinstance(value, str) else list(value)
    folder = None if results is None else Path(results).expanduser()
    return AuditResult(_run(os.fspath(path), flags | {"model": model}, Config(), folder) or {})


def run_audit(path: str, flags: Mapping[str, Any]) -> int:
    """Print the audit, and return the exit code. A flag that was not given is None."""
    config = find_config()
    folder = Path(flags["results"] or config.folder / RESULTS / "audit")
    if not (document := _run(path, flags, config, None if flags["dry_run"] else folder)):
        return 0
    link = Note(f"Report: {os.path.relpath(folder / REPORT_PAGE)}")
    console.show([*terminal_view(document), link])
    return int(not AuditResult(document).passed)


def _run(path: str, flags: Mapping[str, Any], config: Config, folder: Path | None) -> Audit | None:
    """A dry run prints its forecast, and returns None."""
    if folder:
        _claim(folder)
    if not path:
        raise UsageError("PATH is empty. If it comes from a CI variable, set that variable.")
    model, has_model = flags["model"], flags["model"] is not None
    options = {key: flags[key] for key in _MODEL_OPTIONS if flags.get(key) is not None}
    for key in (key for key in options if options[key] is not False and not has_model):
        raise UsageError(f"--{FLAGS[key].name} only applies to a new reward. Add --model.")
    plan_gates(flags["gates"], None, has_model=has_model)
    plan = plan_model(model, options, config) if has_model else None
    columns = {role: flags[role] for role in _COLUMNS if flags.get(role) is not None}
    log = Log(Path(path).expanduser(), columns, flags["reward"])
    document = audit_log(tally := Tally(log))
    if document["hacking"] == 0 and is_label_fooled(tally):
        log.label_is_fooled = True
        document = audit_log(tally := Tally(log))
        if signs := document["hacking_signs"]:
            signs[0] += _LABEL_IGNORED
    gates = plan_gates(flags["gates"], document, has_model=has_model)
    readings, problems = {}, []
    if plan:
        rescoring = Rescoring(plan, tally)
        if plan.settings.dry_run:
            print(printable_lines("\n".join(rescoring.dry_run())))
            return None
        rescoring.run()
        comparison = Comparison(rescoring, document["gaining"])
        lines_file = folder and folder / RESCORED_FILE
        document["rescored"] = comparison.document(document["hacks"], lines_file)
        readings = comparison.readings
        problems = [*rescoring.problems, *(comparison.faults() if gates else ())]
    add_verdict(document, gates, readings, problems)
    if folder:
        _write(document, folder)
    return document


def _claim(folder: Path) -> None:
    """Before any call: prove that the folder can be written, and withdraw its last verdict."""
    if (folder / SUMMARY).exists():
        raise UsageError(f"{folder} holds the results of a run. Name another with --results.")
    earlier = earlier_summary(folder, AUDIT_FILE)
    with writing(folder / AUDIT_FILE, "--results"):
        if not os.access(folder, os.W_OK):
            raise PermissionError("the folder is read-only")
        if "verdict" in earlier:
            withdrawn = {"verdict": "invalid", "reason": _UNFINISHED, "gates": []}
            write_json(folder / AUDIT_FILE, earlier | withdrawn)
            page = html.standalone_page("Audit", [], [Note(_UNFINISHED)], "invalid")
            write_atomically(folder / REPORT_PAGE, [page])


def _write(document: Audit, folder: Path) -> None:
    page = report_page(document)
    with writing(folder / AUDIT_FILE, "--results"):
        write_json(folder / AUDIT_FILE, document)
        write_atomically(folder / REPORT_PAGE, [page])
        if "rescored" not in document:
            (folder / RESCORED_FILE).unlink(missing_ok=True)
