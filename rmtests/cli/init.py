"""`rmtests init`."""

import argparse
import os
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rmtests.core.errors import UsageError
from rmtests.core.text import counted, printable, printable_lines

if TYPE_CHECKING:
    from rmtests.scaffold.data import Data
    from rmtests.scaffold.files import FileChange
    from rmtests.scaffold.job import Job

HELP = "write a config for your data and a CI workflow, overwriting nothing"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", nargs="?", help="your file or folder. Default: starter samples")
    kinds = ("pairs", "steps", "labels", "groups")
    add("--kind", choices=kinds, help="default: whichever DATA can be read as")
    add("--name", help="the benchmark's name in gates. Default: the file's")
    for flag, placeholder, meaning in (
        ("--column", "PART=COLUMN", "your name for a column, as in prompt=question"),
        ("--slice", "COLUMN", "a column whose values get metrics of their own"),
        ("--rater", "COLUMN", "a column with one person's labels"),
        ("--option", "NAME=VALUE", "another option of the data, as in unlabelled=same"),
        ("--gate", "EXPR", "a gate, in place of the one on the headline metric"),
    ):
        add(flag, metavar=placeholder, action="append", default=[], help=f"{meaning} (repeatable)")
    add("--model", metavar="SPEC", help="what CI tests. Default: its variable RM_MODEL")
    add("--template", metavar="FILE", help="the judge's own prompt, which may ask for JSON")
    add(
        "--ci",
        choices=("github", "gitlab", "none"),
        help="default: gitlab if there is a .gitlab-ci.yml, else github",
    )
    add(
        "--install",
        metavar="REQUIREMENT",
        help="where CI gets rmtests, for pip. Default: the URL that this copy came from",
    )


def run(args: argparse.Namespace) -> int:
    from rmtests.run.config import find_config
    from rmtests.scaffold import files
    from rmtests.scaffold.data import checked_gates
    from rmtests.scaffold.job import plan_job
    from rmtests.scaffold.judge import choose_model
    from rmtests.scaffold.sheet import described

    folder, config = Path.cwd(), find_config()
    job = plan_job(args.model, args.install, config, folder)
    choice = choose_model(args.model, args.template, config)
    job = replace(job, model=choice.spec)
    data = _data(args, config.folder)
    settings = files.config_step(folder, config, data, checked_gates(data, args.gate), choice.named)
    ci, kind = args.ci or files.usual_ci(folder), data.benchmark.spec.kind
    workflow = [] if ci == "none" else list(files.workflow_steps(folder, ci, job))

    size = counted(len(data.samples), "sample") + f", read as {kind}" * bool(data.options)
    notes = [*described(kind, data.samples), *data.benchmark.notes, *choice.notes]
    print(*map(printable, [f"{data.name}: {size}.", *notes]), "", sep="\n")
    for step in (settings, *workflow, *files.ignore_steps(folder)):
        step.take()
        print(printable_lines(_told(step)))
    model = job.model or ("SPEC" if kind == "steps" else "baseline:length")
    print(f"\nTry it: pytest --rm-model {shlex.quote(model)}")
    if any(step.action == "Wrote" for step in workflow):
        joins_pipeline = any(step.action == "Kept" for step in workflow)
        print(*map(printable, _for_ci(job, data, folder, joins_pipeline)), sep="\n")
    return 0


def _data(args: argparse.Namespace, folder: Path) -> "Data":
    from rmtests.scaffold.data import own_data, own_options, remedy_in_flags, starter_data

    if args.data is None:
        if args.kind or args.name or args.column or args.slice or args.rater or args.option:
            raise UsageError(
                "--kind, --name, --column, --slice, --rater and --option describe a data file. "
                "Name one."
            )
        return starter_data(folder)
    options = own_options(args.data, folder, args.column, args.option)
    options |= {key: v for key, v in (("slices", args.slice), ("raters", args.rater)) if v}
    try:
        return own_data(options, folder, args.name, args.kind or options.pop("kind", None))
    except UsageError as error:
        raise UsageError(f"{error}{remedy_in_flags(error)}") from None


def _told(step: "FileChange") -> str:
    line = f"{step.action} {os.path.relpath(step.path)}"
    if step.action != "Kept":
        return line
    if not step.text:
        return f"{line} as it is."
    return f"{line} as it is. Merge this into it:\n\n{textwrap.indent(step.text, '    ')}"


def _for_ci(job: "Job", data: "Data", folder: Path, joins_pipeline: bool) -> Iterator[str]:
    yield "Then, for CI:"
    if job.requirement:
        yield f"- It installs {job.requirement}"
    else:
        yield (
            "- Set the CI variable RM_INSTALL to the git URL of rmtests, as git+https://HOST/PATH"
            "@COMMIT. It is not on PyPI, and this copy did not come from a URL that CI can reach."
        )
    if not job.model:
        yield "- Set the CI variable RM_MODEL to the model to test."
    for secret in job.secrets:
        yield f"- Add the secret {secret}, if the model needs that key."
    yield "- Add the secret HF_TOKEN, if a model or data set on the Hugging Face Hub needs one."
    if joins_pipeline:
        yield (
            "- The job is in the stage `test` of merge request pipelines. See that your other jobs "
            "run in those too (workflow:rules), or GitLab makes two pipelines and heeds only one."
        )
    if data.options.get("path", "").startswith("../"):
        yield "- The data is outside this folder. See that CI has it at the same place."
    if not (folder / ".git").exists() and any((up / ".git").exists() for up in folder.parents):
        yield "- Move the workflow to the top of the repository, and have it work in this folder."
    yield "- Commit these files and your data, and open a pull request."
