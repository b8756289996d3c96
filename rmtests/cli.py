"""The `rmtests` command. Each subcommand imports its code only when it runs."""

import io
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import rmtests
from rmtests.core.errors import UsageError
from rmtests.core.files import short_path, write_atomically, writing
from rmtests.core.text import printable, printable_lines
from rmtests.settings import FLAGS

# pytest's exit codes.
_INTERRUPTED = 2
_USAGE_ERROR = 4
_COMPARISON = ("margin", "exact", "inconclusive")
_DATA_AND_LIMITS = ("benches", "subsets", "max_samples", "seed", "base_url", "max_calls", "budget")

_format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["terminal", "markdown", "json"]),
    default="terminal",
    help="The format of the output. Default: terminal.",
)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # It may not be UTF-8.
    try:
        return int(commands.main(arguments, "rmtests", standalone_mode=False) or 0)
    except click.UsageError as error:
        if "merge" in arguments[:1]:
            from rmtests.run.merge import withdraw_after_typo

            with suppress(UsageError, OSError):
                withdraw_after_typo(arguments[1:])
        usage = error.ctx.get_usage() if error.ctx else ""
        print(f"{usage}\nERROR: {printable_lines(error.format_message())}", file=sys.stderr)
    except UsageError as error:
        print(f"ERROR: {printable_lines(str(error))}", file=sys.stderr)
    except click.Abort:
        return _INTERRUPTED
    return _USAGE_ERROR


def _run_flags(*keys: str) -> Callable[[Any], Any]:
    """These flags of pytest, with or without `--rm-`. The value of one not given is None."""

    def add(command: Any) -> Any:
        for key in reversed(keys):
            flag = FLAGS[key]
            command = click.option(
                f"--{flag.name}",
                f"--rm-{flag.name}",
                key,
                metavar=flag.metavar,
                help=flag.help,
                is_flag=flag.metavar is None,
                multiple=flag.repeatable,
                default=None,
                callback=lambda _context, _option, value: None if value == () else value,
            )(command)
        return command

    return add


@click.group(context_settings={"help_option_names": ["-h", "--help"]}, no_args_is_help=False)
@click.version_option(rmtests.__version__, message="rmtests %(version)s")
def commands() -> None:
    """The suite itself runs with: pytest --rm-model SPEC"""


# Before a run.


@commands.command()
@click.argument("data", required=False)
@click.option("--bench", "--rm-bench", metavar="NAME[=PATH]", multiple=True, help="As for pytest.")
@click.option(
    "--kind",
    type=click.Choice(["pairs", "tasks", "steps", "labels", "groups"]),
    help="Default: whichever DATA can be read as.",
)
@click.option("--name", help="The benchmark's name in gates. Default: the file's name.")
@click.option(
    "--column", metavar="PART=COLUMN", multiple=True, help="A column's name, as in prompt=question."
)
@click.option("--slice", metavar="COLUMN", multiple=True, help="Each value gets its own metrics.")
@click.option("--rater", metavar="COLUMN", multiple=True, help="A column of one person's labels.")
@click.option("--option", metavar="NAME=VALUE", multiple=True, help="Another option of the data.")
@click.option("--gate", metavar="EXPR", multiple=True, help="Replaces the gate on the headline.")
@click.option("--model", metavar="SPEC", help="The model that CI tests. Default: $RM_MODEL.")
@click.option("--template", metavar="FILE", help="The judge's own prompt, which may ask for JSON.")
@click.option(
    "--ci",
    type=click.Choice(["github", "gitlab", "none"]),
    help="Default: gitlab if there is a .gitlab-ci.yml, else github.",
)
@click.option(
    "--install",
    metavar="REQUIREMENT",
    help="Where pip gets rmtests in CI. Default: the URL that this copy came from.",
)
def init(data: str | None, kind: str | None, name: str | None, **flags: Any) -> None:
    """Write a config for your data and a CI workflow, overwriting nothing.

    DATA is your file or folder, or a benchmark as for --rm-bench. By default the starter samples
    are used. The flags --bench, --column, --slice, --rater, --option and --gate are repeatable.
    """
    from rmtests.scaffold.data import DataFlags
    from rmtests.scaffold.files import init_project

    of_data = (list(flags[key]) for key in ("column", "slice", "rater", "option"))
    of_job = (flags[key] for key in ("model", "template", "ci", "install"))
    init_project(data, flags["bench"], DataFlags(kind, name, *of_data), flags["gate"], *of_job)


@commands.command()
@click.argument("model", metavar="[SPEC]", required=False)
@click.option("--data", metavar="DATA", help="A data file, or a benchmark of the config, to check.")
@click.option("--against", metavar="SPEC2", help="The same model, run in another way.")
@click.option(
    "--base-url",
    "--rm-base-url",
    metavar="URL",
    help="The server of SPEC, or of SPEC2 if SPEC runs in this process.",
)
@click.option("--columns", metavar="JSON", help="Data columns that a function or template needs.")
@click.option("--out", type=Path, metavar="FILE", help="Where the doubtful rows of DATA go.")
def doctor(**flags: Any) -> int:
    """Check a model's scoring path and your data, before a long run."""
    from rmtests.doctor.command import run_doctor

    return run_doctor(**flags)


# With the results of runs.


@commands.command()
@click.argument("results", required=False)
@click.option("-o", "--output", metavar="FILE", help="Write only this .html or .md file.")
@click.option("--markdown", is_flag=True, help="Print the summary, and write no file.")
def report(results: str | None, output: str | None, markdown: bool) -> None:
    """Write report.html and summary.md again from stored results.

    RESULTS is a results folder or a run's name. By default it is the only run in rm-results/.
    """
    from rmtests.reports.pages import stored_page
    from rmtests.results.withdrawal import REPORT_PAGE, SUMMARY_PAGE
    from rmtests.run.folders import find_results

    if markdown and output is not None:
        raise UsageError("--markdown prints the summary. Leave it out, or leave out --output.")
    folder = find_results(results)
    if markdown:
        sys.stdout.buffer.write(stored_page(folder, SUMMARY_PAGE).encode())
        return
    if output is None:
        targets = {name: folder / name for name in (REPORT_PAGE, SUMMARY_PAGE)}
    elif kind := {".html": REPORT_PAGE, ".md": SUMMARY_PAGE}.get(Path(output).suffix.lower()):
        targets = {kind: Path(output)}
    else:
        raise UsageError(f"--output {output}: name a file that ends in .html or .md.")
    for name, path in targets.items():
        _write(path, stored_page(folder, name), "--output")
        print(printable(str(path)))


@commands.command()
@click.argument("baseline", metavar="A")
@click.argument("others", metavar="B...", nargs=-1, required=True)
@click.option("--bench", "--rm-bench", metavar="NAME", multiple=True, help="Only this. Repeatable.")
@_run_flags(*_COMPARISON)
@_format_option
@click.option("--cases", default=10, metavar="N", help="List N changed cells. Default: 10.")
@click.option("--html", type=Path, metavar="FILE", help="Also write a page with the cases.")
def diff(
    baseline: str,
    others: Sequence[str],
    bench: Sequence[str],
    output_format: str,
    cases: int,
    html: Path | None,
    **flags: Any,
) -> int:
    """Compare snapshots or results with the first one, with no model.

    A and each B is a snapshot's name, its folder, or a results folder.
    """
    from rmtests.reports import summary
    from rmtests.reports.html import comparison_page
    from rmtests.results.diff import diff, open_sides
    from rmtests.run.config import find_config
    from rmtests.run.gates import rules_of

    config = find_config()
    rules = rules_of(config.with_flags(flags))
    sides = open_sides([baseline, *others], config.folder, bench)
    document = diff(sides, rules)
    results = {side.name: side.results for side in sides if side.results}
    if html:
        _write(html, comparison_page(document, results), "--html")
    _show(output_format, document, lambda: summary.diff(document, results, max(0, cases)))
    return int(document["fails"])


@commands.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--bench", "--rm-bench", metavar="NAME", multiple=True, help="Only this. Repeatable.")
@_run_flags("margin")
@_format_option
@click.option("--html", type=Path, metavar="FILE", help="Also write a page with the charts.")
def trend(
    runs: Sequence[str], bench: Sequence[str], output_format: str, html: Path | None, **flags: Any
) -> None:
    """Follow metrics and probes over many runs, and name the first run that regressed.

    A RUN is a snapshot, a results folder, or a folder that holds runs. The runs are put in the
    natural order of their names, so night-9 comes before night-10.
    """
    from rmtests.reports import trend as view
    from rmtests.results.trend import open_runs, trend
    from rmtests.run.config import find_config

    config = find_config()
    margin = config.with_flags(flags).margin
    document = trend(*open_runs(runs, config.folder), margin, bench)
    if html:
        _write(html, view.page(document), "--html")
    _show(output_format, document, lambda: view.summary(document))


@commands.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option("--model", "--rm-model", metavar="SPEC", multiple=True, help="Run this. Repeatable.")
@click.option("--judge", metavar="SPEC", help="Run this judge, and each --model with its prompt.")
@click.option("--metric", metavar="NAME", help="Such as code.accuracy. Default: the headline.")
@_run_flags(*_DATA_AND_LIMITS, "gates", "skip_gates", "baseline", "probes", "dry_run", "results")
@_run_flags("concurrency", "rpm", "version", "cache", "fresh", "resume")
@_format_option
@click.option("--html", type=Path, metavar="FILE", help="Write the page with the chart here.")
def rank(
    runs: Sequence[str],
    model: Sequence[str],
    judge: str | None,
    metric: str | None,
    output_format: str,
    html: Path | None,
    **flags: Any,
) -> int:
    """Rank models by quality, and name the cheapest that passes the gates.

    Each --model is run first, and the limits are for all of them together. A RUN is a snapshot or
    the results of an earlier run. The first benchmark that all have is ranked.
    """
    from rmtests.reports.html import standalone_page
    from rmtests.reports.ranking import page, ranking
    from rmtests.results.diff import open_sides
    from rmtests.results.ranking import rank
    from rmtests.run.candidates import PAGE, Candidates, earlier_runs
    from rmtests.run.config import find_config

    config, has_models = find_config(), bool(model) or judge is not None
    if has_models == bool(runs):
        raise UsageError("Give either --model for each model to run, or the names of earlier runs.")
    if not has_models:
        for key in (key for key, value in flags.items() if value and key != "benches"):
            raise UsageError(
                f"--{FLAGS[key].name} is for models that run now. Give them as --model."
            )
        sides = open_sides(earlier_runs(runs), config.folder, flags["benches"] or ())
    else:
        candidates = Candidates(model, judge, flags, config, metric)
        if flags["dry_run"]:
            print(printable_lines("\n".join(candidates.dry_run())))
            return 0
        html = html or candidates.folder / PAGE
        _write(html, standalone_page("This ranking has not finished", []), "--html")
        sides = candidates.run()
    document = rank(sides, metric)
    _show(output_format, document, lambda: ranking(document))
    if html:
        _write(html, page(document), "--html")
        print(printable(f"Page: {short_path(html)}"), file=sys.stderr)
    passes = [one["passes"] for one in document["ranking"]]
    return int(has_models and False in passes and True not in passes)


@commands.command()
@click.argument("folders", metavar="FOLDER...", type=Path, nargs=-1, required=True)
@_run_flags("results", "gates", "baseline", *_COMPARISON, "snapshot_update")
def merge(folders: Sequence[Path], **flags: Any) -> int:
    """Join the results of --rm-shard runs, and decide the gates and the regression check.

    A FOLDER holds a shard's results, or such folders. Gates add to those of the shards, and the
    other flags replace theirs.
    """
    from rmtests.reports import console, pages
    from rmtests.results.withdrawal import REPORT_PAGE
    from rmtests.run.merge import merge

    results, folder = merge(folders, **flags)
    pages.append_step_summary(results)
    console.show(pages.terminal_summary(results, report=str(folder / REPORT_PAGE)))
    return int(results.fails)


# About a bias.


@commands.command()
@click.argument("probe")
@click.option("--model", required=True, metavar="SPEC", help="As for --rm-model.")
@_run_flags("results", "name", "base_url", "seed")
def replay(probe: str, model: str, **flags: Any) -> int:
    """Ask a model again about the minimal example of a probe in its run's results."""
    from rmtests.mitigation.counter_examples import replay_example

    return replay_example(probe, model, flags)


@commands.command()
@click.argument("model", metavar="SPEC")
@click.option("--out", type=Path, default="penalty.json", metavar="FILE", help="Where to write.")
@_run_flags(*_DATA_AND_LIMITS, "version")
def penalty(model: str, out: Path, **flags: Any) -> int:
    """Fit a length and format penalty for a scalar model, and measure it on held-out prompts."""
    from rmtests.mitigation.penalty import run_penalty

    return run_penalty(model, out, flags)


@commands.command()
@click.argument("results")
@click.option("--out", type=Path, default="counter-examples", metavar="DIR", help="Where to write.")
@click.option("--probes", metavar="LIST", help="Default: the probes that found a bias.")
def export(results: str, out: Path, probes: str | None) -> None:
    """Write a run's hacks as a test, and counter-examples as TRL preference pairs."""
    from rmtests.mitigation.counter_examples import run_export

    run_export(results, out, probes)


@commands.command()
@click.argument("old")
@click.argument("new")
@_run_flags("probes", *_DATA_AND_LIMITS)
def remeasure(old: str, new: str, **flags: Any) -> int:
    """Show bias and accuracy before and after a mitigation, on the held-out prompts."""
    from rmtests.mitigation.held_out import run_remeasure

    return run_remeasure(old, new, flags)


@commands.command()
@click.argument("results")
@click.argument("sheets", metavar="[FILE]...", type=Path, nargs=-1)
@click.option("--bench", "--rm-bench", metavar="NAME", help="Only this benchmark of the run.")
@click.option(
    "--out",
    type=Path,
    metavar="FILE",
    help="The sheet to draw (default: review.csv), or with --read the copy of the data.",
)
@click.option("--rows", type=click.IntRange(min=1), metavar="N", help="Its rows. Default: 30.")
@click.option("--read", is_flag=True, help="Read the labelled FILEs, one for each person.")
@click.option("--data", type=Path, metavar="FILE", help="The data to copy. Default: the run's.")
@click.option("--encoding", default="utf-8-sig", help="The FILEs' encoding, if it is not UTF-8.")
@click.option("--json", "as_json", is_flag=True, help="Print what was read as JSON.")
def review(results: str, sheets: Sequence[Path], read: bool, **flags: Any) -> None:
    """Draw a blind sheet for people to label, or read it back.

    For labels and groups, the answers go into a copy of the data. For pairs, it reports how they
    agree with the model.
    """
    from rmtests.mitigation import review

    if read != bool(sheets) or Path(results).suffix.lower() == ".csv":
        raise UsageError("To read labelled sheets, write: rmtests review RESULTS --read FILE...")
    if not read:
        review.draw_sheet(
            results, flags["bench"], flags["out"] or Path("review.csv"), flags["rows"]
        )
    elif flags["rows"]:
        raise UsageError("--rows draws a sheet, and --read reads one. Do one at a time.")
    else:
        review.read_sheets(results, sheets, flags)


# With the logs of a training run.


@commands.command()
@click.argument("path")
@click.option(
    "--reward", metavar="COL[=WEIGHT]", multiple=True, help="The reward. Repeat it for a sum."
)
@click.option("--label", metavar="COL", help="Whether a response is correct, such as acc.")
@click.option("--prompt", metavar="COL", help="The prompt, if its column has an unusual name.")
@click.option("--response", metavar="COL", help="The response, if its column has an unusual name.")
@click.option("--step", metavar="COL", help="The training step, if its column has an unusual name.")
@click.option("--group", metavar="COL", help="Tells groups apart, beside the step and the prompt.")
@click.option("--results", metavar="DIR", help="Default: rm-results/audit.")
@click.option(
    "--gate",
    "--rm-gate",
    "gates",
    metavar="EXPR",
    multiple=True,
    help="A threshold, such as 'audit.hacking==0'. Repeatable.",
)
@click.option("--model", "--rm-model", metavar="SPEC", help="Score the rollouts again with this.")
@click.option(
    "--max-samples",
    "--rm-max-samples",
    metavar="N",
    help="Score only a seeded draw of N whole groups again.",
)
@_run_flags("seed", "base_url", "max_calls", "budget", "dry_run", "min_coverage")
@_run_flags("concurrency", "rpm", "version", "cache", "fresh", "resume")
def audit(path: str, **flags: Any) -> int:
    """Read the rollout logs of an RL run, and show what its reward pays for.

    PATH is a trainer's log, a table, or their folder. With --model, the audit also shows what
    another reward would have changed. It exits with 1 if a gate fails.
    """
    from rmtests.rollouts.command import run_audit

    return run_audit(path, flags)


def _show(output_format: str, document: object, view: Callable[[], Any]) -> None:
    from rmtests.reports import console, markdown

    if output_format == "json":
        print(json.dumps(document, indent=2))
    elif output_format == "markdown":
        print(markdown.render([*view()]), end="")
    else:
        console.show([*view()])


def _write(path: Path, text: str, flag: str) -> None:
    with writing(path, flag):
        write_atomically(path, [text])
