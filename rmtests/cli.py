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
from rmtests.rollouts import MODEL_OPTIONS
from rmtests.settings import FLAGS

# pytest's exit codes.
_INTERRUPTED = 2
_USAGE_ERROR = 4
_COMPARISON = ("margin", "exact", "inconclusive")
_DATA_AND_LIMITS = ("benches", "subsets", "max_samples", "seed", "base_url", "max_calls", "budget")
_CALLS = ("concurrency", "rpm", "version", "cache", "fresh", "resume")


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


def _option(usage: str, help: str, *names: str, **settings: Any) -> Callable[[Any], Any]:
    """`usage` is a flag with the name of its value, as in "--out FILE", or a switch alone."""
    flag, _, value = usage.partition(" ")
    # With is_flag=False, click would accept the option without its value.
    is_flag = None if value else True
    return click.option(flag, *names, metavar=value, is_flag=is_flag, help=help, **settings)


def _repeatable(usage: str, help: str, *names: str) -> Callable[[Any], Any]:
    return _option(usage, f"{help} Repeatable.", *names, multiple=True)


def _choice(flag: str, choices: str, help: str, *names: str) -> Callable[[Any], Any]:
    return _option(f"{flag} {choices}", help, *names, type=click.Choice(choices.split("|")))


def _run_flags(*keys: str) -> Callable[[Any], Any]:
    """These flags of pytest. The value of one that is not given is None."""

    def add(command: Any) -> Any:
        for key in reversed(keys):
            flag = FLAGS[key]
            command = _option(
                f"--{flag.name} {flag.metavar or ''}",
                flag.help,
                key,
                multiple=flag.repeatable,
                default=None,
                callback=lambda _context, _option, value: None if value == () else value,
            )(command)
        return command

    return add


_format_option = _choice(
    "--format", "terminal|markdown|json", "Default: terminal.", "output_format"
)
_bench_filter = _repeatable("--bench NAME", "Compare only this benchmark.")


@click.group(
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda name: name.removeprefix("rm-"),
    },
    no_args_is_help=False,
)
@click.version_option(rmtests.__version__, message="rmtests %(version)s")
def commands() -> None:
    """Tools for rmtests. To test a model, run: pytest --rm-model SPEC

    The flags also work with pytest's prefix, so --rm-gate is the same as --gate.
    """


# Before a run.


@commands.command()
@click.argument("data", required=False)
@_repeatable("--bench NAME[=PATH]", "Another benchmark, as for pytest.")
@_choice("--kind", "pairs|tasks|steps|labels|groups", "The kind of DATA. Default: detected.")
@_option("--name NAME", "The benchmark's name in gates. Default: the file's name.")
@_repeatable("--column PART=COLUMN", "Your name for a column, as in prompt=question.")
@_repeatable("--slice COLUMN", "Compute the metrics for each value of this column.")
@_repeatable("--rater COLUMN", "A column with one person's labels.")
@_repeatable("--option NAME=VALUE", "Another option of the data, as in encoding=utf-16.")
@_repeatable("--gate EXPR", "A gate, in place of the default gate on the headline metric.")
@_option("--model SPEC", "The model that CI tests. Default: the CI variable RM_MODEL.")
@_option("--template FILE", "The judge's own prompt.")
@_choice("--ci", "github|gitlab|none", "Default: gitlab if .gitlab-ci.yml exists, else github.")
@_option("--install REQUIREMENT", "Where CI gets rmtests. Default: the URL that you installed.")
def init(data: str | None, **flags: Any) -> None:
    """Write a config and a CI workflow for your data.

    DATA is your file or folder, or a benchmark as for --rm-bench. The default is the starter
    samples. No file is overwritten.
    """
    from rmtests.scaffold.files import init_project

    init_project(data, flags)


@commands.command()
@click.argument("model", metavar="[SPEC]", required=False)
@_option("--data DATA", "Check this data file, or this benchmark of the config.")
@_option("--against SPEC2", "Compare the scores with the same model, loaded or served another way.")
@_option("--base-url URL", "The server of SPEC. If SPEC is a local model, the server of SPEC2.")
@_option("--columns JSON", "Values for the data columns that a function or template reads.")
@_option("--out FILE", "Write the flagged rows of DATA to this .csv or .jsonl file.", type=Path)
def doctor(**flags: Any) -> int:
    """Check your model and your data before a long run.

    SPEC is a model, as for --rm-model.
    """
    from rmtests.doctor.command import run_doctor

    return run_doctor(**flags)


# With the results of runs.


@commands.command()
@click.argument("results", required=False)
@_option("--output FILE", "Write only this .html or .md file.", "-o")
@_option("--markdown", "Print the summary, and write no file.")
def report(results: str | None, output: str | None, markdown: bool) -> None:
    """Rebuild report.html and summary.md from stored results.

    RESULTS is a results folder or a run's name. It can be left out if rm-results/ has only one run.
    """
    from rmtests.reports.pages import stored_page
    from rmtests.results.withdrawal import REPORT_PAGE, SUMMARY_PAGE
    from rmtests.run.folders import find_results

    if markdown and output is not None:
        raise UsageError("--markdown and --output cannot be used together. Remove one of them.")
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
@_bench_filter
@_run_flags(*_COMPARISON)
@_format_option
@_option("--cases N", "List N regressed and N fixed cells. Default: 10.", default=10)
@_option("--html FILE", "Also write an HTML page with the changed cases.", type=Path)
def diff(
    baseline: str,
    others: Sequence[str],
    bench: Sequence[str],
    output_format: str | None,
    cases: int,
    html: Path | None,
    **flags: Any,
) -> int:
    """Compare stored runs with a baseline, without model calls.

    A is the baseline. A and each B is a snapshot's name, a snapshot's folder, or a results folder.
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
@_bench_filter
@_run_flags("margin")
@_format_option
@_option("--html FILE", "Also write an HTML page with the charts.", type=Path)
def trend(
    runs: Sequence[str],
    bench: Sequence[str],
    output_format: str | None,
    html: Path | None,
    **flags: Any,
) -> None:
    """Show metrics over many runs, and find the first regression.

    A RUN is a snapshot, a results folder, or a folder of runs. The runs are sorted by name, in
    natural order: night-9 comes before night-10.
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
@_repeatable("--model SPEC", "A model to run and rank.")
@_option("--judge SPEC", "A judge to run and rank. Each --model is given this judge's prompt.")
@_option("--metric NAME", "The metric to rank by, such as code.accuracy. Default: the headline.")
@_option("--results DIR", "The folder for the models' results. Default: rm-results/rank.")
@_run_flags(*_DATA_AND_LIMITS, "gates", "skip_gates", "baseline", "probes", "dry_run", *_CALLS)
@_format_option
@_option("--html FILE", "Write the HTML page with the chart to this file.", type=Path)
def rank(
    runs: Sequence[str],
    model: Sequence[str],
    judge: str | None,
    metric: str | None,
    output_format: str | None,
    html: Path | None,
    **flags: Any,
) -> int:
    """Rank models, and find the cheapest that passes the gates.

    Give earlier runs (snapshots or results folders), or give --model for each model to run now.
    --budget and --max-calls are for all models together. The ranking uses the first benchmark that
    all runs have.
    """
    from rmtests.reports.html import standalone_page
    from rmtests.reports.ranking import page, ranking
    from rmtests.results.diff import open_sides
    from rmtests.results.ranking import rank
    from rmtests.run.candidates import PAGE, Candidates, earlier_runs
    from rmtests.run.config import find_config

    config = find_config()
    if bool(runs) == (bool(model) or judge is not None):
        raise UsageError("Give either --model for each model to run, or the names of earlier runs.")
    if runs:
        if unused := [key for key, value in flags.items() if value and key != "benches"]:
            raise UsageError(f"--{FLAGS[unused[0]].name} has no effect on earlier runs. Remove it.")
        sides = open_sides(earlier_runs(runs), config.folder, flags["benches"] or ())
    else:
        candidates = Candidates(model, judge, flags, config, metric)
        if flags["dry_run"]:
            print(printable_lines("\n".join(candidates.dry_run())))
            return 0
        html = html or candidates.folder / PAGE
        _write(html, standalone_page("This ranking has not finished", []), "--html")
        sides = candidates.run()
    benches = flags["benches"] or config.settings.benches
    document = rank(sides, metric, [name.partition("=")[0] for name in benches])
    _show(output_format, document, lambda: ranking(document))
    if html:
        _write(html, page(document), "--html")
        print(printable(f"Page: {short_path(html)}"), file=sys.stderr)
    passes = [one["passes"] for one in document["ranking"]]
    return int(not runs and False in passes and True not in passes)


@commands.command()
@click.argument("folders", metavar="FOLDER...", type=Path, nargs=-1, required=True)
@_run_flags("results", "gates", "baseline", *_COMPARISON, "snapshot_update")
def merge(folders: Sequence[Path], **flags: Any) -> int:
    """Merge the results of shards, and decide the verdict.

    A FOLDER is the results folder of one --rm-shard run, or a folder of such folders. --gate adds
    to the gates of the shards. The other flags replace the settings of the shards.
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
@_option("--model SPEC", "The model, as for --rm-model.", required=True)
@_option("--results DIR", "The results that have the example. Default: rm-results/NAME.")
@_run_flags("name", "base_url", "seed")
def replay(probe: str, model: str, **flags: Any) -> int:
    """Score the minimal example of a probe again.

    PROBE is a probe that found a bias in an earlier run, such as length.
    """
    from rmtests.mitigation.counter_examples import replay_example

    return replay_example(probe, model, flags)


@commands.command()
@click.argument("model", metavar="SPEC")
@_option("--out FILE", "Where to write. Default: penalty.json.", type=Path, default="penalty.json")
@_run_flags(*_DATA_AND_LIMITS, "version")
def penalty(model: str, out: Path, **flags: Any) -> int:
    """Fit a length and format penalty for a reward model.

    SPEC is a model that gives scores. The penalty is then measured on held-out prompts.
    """
    from rmtests.mitigation.penalty import run_penalty

    return run_penalty(model, out, flags)


@commands.command()
@click.argument("results")
@_option("--out DIR", "Default: counter-examples/.", type=Path, default="counter-examples")
@_option("--probes LIST", "The probes to export. Default: those that found a bias.")
def export(results: str, out: Path, probes: str | None) -> None:
    """Export the hacks of a run as test data and training data.

    RESULTS is a results folder or a run's name. The training data is TRL preference pairs.
    """
    from rmtests.mitigation.counter_examples import run_export

    run_export(results, out, probes)


@commands.command()
@click.argument("old")
@click.argument("new")
@_run_flags("probes", *_DATA_AND_LIMITS)
def remeasure(old: str, new: str, **flags: Any) -> int:
    """Compare bias and accuracy before and after a mitigation.

    OLD and NEW are models, as for --rm-model. Both are run on the held-out prompts.
    """
    from rmtests.mitigation.held_out import run_remeasure

    return run_remeasure(old, new, flags)


@commands.command()
@click.argument("results")
@click.argument("sheets", metavar="[FILE]...", type=Path, nargs=-1)
@_option("--bench NAME", "The benchmark to review, if the run has several.")
@_option("--out FILE", "The new sheet (review.csv), or with --read the corrected data.", type=Path)
@_option("--rows N", "The number of rows in the sheet. Default: 30.", type=click.IntRange(min=1))
@_option("--read", "Read the labelled FILEs, one from each person.")
@_option("--data FILE", "With --read, the data to correct. Default: the run's data.", type=Path)
@_option("--encoding NAME", "The encoding of the FILEs. Default: UTF-8.", default="utf-8-sig")
@_option("--json", "With --read, print the result as JSON.", "as_json")
def review(results: str, sheets: Sequence[Path], read: bool, **flags: Any) -> None:
    """Write a blind sheet for people to label, or read it back.

    RESULTS is a results folder or a run's name. For labels and groups, --read writes a copy of the
    data with the new labels. For pairs, it shows how often the people agree with the model.
    """
    from rmtests.mitigation import review

    if read != bool(sheets) or Path(results).suffix.lower() == ".csv":
        raise UsageError("To read labelled sheets, write: rmtests review RESULTS --read FILE...")
    if read and flags["rows"]:
        raise UsageError("--rows cannot be used with --read. Remove --rows.")
    if read:
        review.read_sheets(results, sheets, flags)
    else:
        out = flags["out"] or Path("review.csv")
        review.draw_sheet(results, flags["bench"], out, flags["rows"])


# With the logs of a training run.


@commands.command()
@click.argument("path")
@_repeatable("--reward COL[=WEIGHT]", "The reward's column. Several columns are summed.")
@_option("--label COL", "The column that says whether a response is correct, such as acc.")
@_option("--prompt COL", "The prompt's column. Default: detected.")
@_option("--response COL", "The response's column. Default: detected.")
@_option("--step COL", "The training step's column. Default: detected.")
@_option("--group COL", "A column that separates groups with the same step and prompt.")
@_option("--results DIR", "The folder for the results. Default: rm-results/audit.")
@_repeatable("--gate EXPR", "A threshold, such as 'audit.hacking==0'.", "gates")
@_option("--model SPEC", "Score the rollouts again with this reward.")
@_option("--max-samples N", "With --model, score only N groups, sampled at random.")
@_run_flags(*MODEL_OPTIONS)
def audit(path: str, **flags: Any) -> int:
    """Find reward hacking in the rollout logs of an RL run.

    PATH is a trainer's log, a table, or a folder of them. With --model, the audit also shows what
    another reward would have changed. The exit code is 1 if a gate fails.
    """
    from rmtests.rollouts.command import run_audit

    return run_audit(path, flags)


def _show(output_format: str | None, document: object, view: Callable[[], Any]) -> None:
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
