"""The config and the CI workflow that `rmtests init` writes.

An existing file is left as it is, except that pyproject.toml may be added to.
"""

import importlib.metadata
import json
import os
import re
import shlex
import textwrap
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from rmtests.core.errors import UsageError
from rmtests.core.secrets import hide_secrets
from rmtests.core.text import counted, printable, printable_lines
from rmtests.models.base import ModelSpec
from rmtests.models.penalty import read_penalty
from rmtests.models.remote.endpoint import provider_of_model, provider_of_url
from rmtests.models.served import ServedModel
from rmtests.models.spec import parse_spec
from rmtests.registry import MODELS
from rmtests.results.withdrawal import RESULTS
from rmtests.run.config import Config, find_config
from rmtests.scaffold.data import LoadedData, describe_labels
from rmtests.scaffold.flags import has_null, load_benches
from rmtests.scaffold.gates import checked_gates, choose_probes
from rmtests.scaffold.judge import judge_options

_GITHUB = ".github/workflows/rmtests.yml"
_GITLAB = ".gitlab-ci.yml"
_GITLAB_INCLUDED = ".gitlab/rmtests.yml"
_LOCAL_KINDS = ("hf", "dpo", "prm")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]{0,63}")
# Credentials before a host. With SSH, that place holds only a user's name.
_CREDENTIALS = re.compile(r"https?:\\?/\\?/[^/\s\"]*@|://[^/\s\":@]*:[^/\s\"@]*@", re.I)
_SECRET_OPTION = re.compile(r"^((api|auth|access|hf)_?)?(key|token)$|secret|password|headers", re.I)
_JUDGE_NAME = "judge"
# The model `baseline:length` can neither rate steps nor check a gold answer.
_NO_BASELINE = ("steps", "processbench", "tasks")
_TEMPLATE_OPTIONS = ("template", "rating_template", "critic_template", "stories_template")


class _Job:
    """What a CI job needs beside the config: rmtests, the model, and the model's key."""

    def __init__(self, model: str | None, install: str | None, config: Config) -> None:
        given = {k: v for k, v in (("model", model), ("install", install)) if v is not None}
        for flag, value in given.items():
            if not value.strip() or not value.isprintable() or "${{" in value:
                raise UsageError(f"--{flag} must be one line of text, without '${{{{'.")
            if _CREDENTIALS.search(value):
                raise _secret_error(flag, "credentials")
        # The single models that the model is made of. Empty if it is not known.
        self.parts: list[ModelSpec] = []
        if model is not None:
            spec = parse_spec(model, named=config.settings.models, config_folder=config.folder)
            self.parts = _single_models(spec)
        keys = [key for p in self.parts for key in _key_variables(p, config.settings.base_url)]
        # After `parse_spec`, which learns the secrets in the model's options.
        for flag, value in given.items():
            if hide_secrets(value) != value:
                raise _secret_error(flag, "a key")
        # The variables that the job fills from CI's secrets.
        self.secrets = [*dict.fromkeys(keys)] if self.parts else ["OPENAI_API_KEY"]
        self.needs_hf = any(map(_needs_hf, self.parts))
        # If None, the job reads these from the CI variables RM_MODEL and RM_INSTALL.
        self.model, self.requirement = model, install or _own_requirement()
        if self.requirement and self.needs_hf:
            self.requirement = _with_hf(self.requirement)

    @property
    def install_command(self) -> str:
        source, before = "${RM_INSTALL:?Set this variable to the git URL of rmtests}", ""
        if self.needs_hf and not self.requirement:
            # The variable may hold `rmtests[hf] @` already.
            source, before = "rmtests[hf] @ ${url#rmtests*@}", f'url="{source}" && '
        return " ".join([f'{before}python -m pip install "{source}"', *_project_requirements()])


def init_project(data: str | None, flags: Mapping[str, Any]) -> None:
    """Nothing is written until all arguments and the data have been checked."""
    folder, config = Path.cwd(), find_config()
    job = _Job(flags["model"], flags["install"], config)
    benches = load_benches(data, flags, config)
    models, notes = {}, [line for each in benches for line in _describe(each)]
    if judge := judge_options(job.model, flags["template"], benches, config, notes):
        if has_null(judge):
            job.model = json.dumps(judge)
        else:
            job.model, models = _JUDGE_NAME, {_JUDGE_NAME: judge}
            for key in _TEMPLATE_OPTIONS:
                if isinstance(judge.get(key), str):
                    judge[key] = Path(os.path.relpath(judge[key], config.folder)).as_posix()
    kinds = {part.kind for part in job.parts}
    is_verifier = not kinds or kinds - {"baseline"} == {"py"}
    gates = checked_gates(benches, flags["gate"], is_verifier)
    is_paid = not job.parts or any(map(_may_be_paid, job.parts))
    only_tasks = all(each.benchmark.spec.kind == "tasks" for each in benches)
    usual = benches[0].benchmark.default_probes if only_tasks and is_verifier else ["all"]
    probes = choose_probes(gates, [] if is_paid else usual)

    print(*map(printable, notes), "", sep="\n")
    _write_config(folder, config, benches, gates, probes, models)
    ci = flags["ci"] or ("gitlab" if (folder / _GITLAB).exists() else "github")
    workflow = None if ci == "none" else _write_workflow(folder, ci, job)
    # Results must not be committed: they hold every prompt and reply.
    ignore = folder / ".gitignore"
    if not os.path.lexists(ignore):
        _write(ignore, f"{RESULTS}/\n")
    elif ignore.is_file() and RESULTS.encode() not in ignore.read_bytes():
        _keep(ignore, f"{RESULTS}/\n")
    needs_own = any(each.benchmark.spec.kind in _NO_BASELINE for each in benches)
    example = job.model or ("SPEC" if needs_own else "baseline:length")
    print(f"\nTry it: pytest --rm-model {shlex.quote(example)}")
    if is_paid and job.model:
        print("The model's calls may cost money. Add --rm-dry-run to see the cost first.")
    if probes == "none":
        print("Bias probes are off, as they make many calls. To run them, add --rm-probes all.")
    if workflow:
        joins_pipeline = workflow == folder / _GITLAB_INCLUDED
        print(*map(printable, _ci_instructions(job, benches, folder, joins_pipeline)), sep="\n")


def _describe(data: LoadedData) -> Iterator[str]:
    kind, size = data.benchmark.spec.kind, counted(len(data.samples), "sample")
    if not data.samples:
        yield f"{data.name}: the first run downloads it, and checks its gates."
    else:
        yield f"{data.name}: {size}, read as {kind}." if data.options else f"{data.name}: {size}."
    yield from (*describe_labels(kind, data.samples), *data.benchmark.notes)


def _ci_instructions(
    job: _Job, benches: Sequence[LoadedData], folder: Path, joins_pipeline: bool
) -> Iterator[str]:
    yield "Then, for CI:"
    if job.requirement:
        yield f"- The job installs {job.requirement}"
    else:
        yield (
            "- Set the CI variable RM_INSTALL to the git URL of rmtests, such as "
            "git+https://HOST/PATH@COMMIT. rmtests is not on PyPI."
        )
    if not job.model:
        yield "- Set the CI variable RM_MODEL to the model to test."
        yield "- If that is a local model, set RM_INSTALL to `rmtests[hf] @ URL`."
    for secret in job.secrets:
        yield f"- Add the secret {secret}, if the model needs that key."
    yield "- Add the secret HF_TOKEN, if a model or data set on the Hugging Face Hub needs one."
    if joins_pipeline:
        yield (
            "- The job runs in merge request pipelines, in the stage `test`. Run your other jobs "
            "there too (workflow:rules), or only one of two pipelines will block the merge."
        )
    if any(str(data.options.get("path")).startswith("../") for data in benches):
        yield "- The data is outside this folder. Make sure that CI has it at the same path."
    if not (folder / ".git").exists() and any((up / ".git").exists() for up in folder.parents):
        yield "- Move the workflow to the repository's root, and run its steps in this folder."
    yield "- Commit these files and your data, and open a pull request."


# The files.


def _write(path: Path, text: str, *, append: bool = False) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if append else "xb") as file:
            file.write(text.encode())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Fix that and retry.") from None
    print(printable(f"{'Added to' if append else 'Wrote'} {os.path.relpath(path)}"))


def _keep(path: Path, missing: str = "") -> None:
    advice = f" Merge this into it:\n\n{textwrap.indent(missing, '    ')}" if missing else ""
    print(printable_lines(f"Kept {os.path.relpath(path)} as it is.{advice}"))


def _write_config(
    folder: Path,
    config: Config,
    benches: Sequence[LoadedData],
    gates: Sequence[str],
    probes: str,
    models: dict[str, Any],
) -> None:
    """A config in a parent folder is kept, since a new one here would hide its gates."""
    text = _render("config.toml.j2", benches=benches, gates=gates, probes=probes, models=models)
    if config.where != Config().where:
        settings = config.settings
        known = (
            all(data.name in settings.benches for data in benches)
            and all(settings.bench.get(data.name, {}) == data.options for data in benches)
            and set(gates) <= set(settings.gates)
            and all(settings.models.get(name) == options for name, options in models.items())
        )
        return _keep(config.folder / "pyproject.toml", "" if known else text)
    path = folder / "pyproject.toml"
    if not os.path.lexists(path):
        return _write(path, text)
    before = path.read_bytes().decode("utf-8-sig") if path.is_file() else "not TOML"
    gap = "\n" if before.endswith("\n") else "\n\n"
    addition = (gap + text).replace("\n", "\r\n" if "\r\n" in before else "\n")
    try:
        tomllib.loads(before + addition)
    except tomllib.TOMLDecodeError:
        return _keep(path, text)
    return _write(path, addition, append=True)


def _write_workflow(folder: Path, ci: str, job: _Job) -> Path | None:
    """The file that was written, if any. An existing GitLab pipeline gets a file to include."""
    path = folder / (_GITHUB if ci == "github" else _GITLAB)
    if ci == "gitlab" and path.is_file() and b"\nrmtests:" not in b"\n" + path.read_bytes():
        included = _GITLAB_INCLUDED.encode() in path.read_bytes()
        _keep(path, "" if included else f"include:\n  - local: {_GITLAB_INCLUDED}\n")
        path = folder / _GITLAB_INCLUDED
    if os.path.lexists(path):
        _keep(path)
        return None
    _write(path, _render(f"{ci}.yml.j2", job=job))
    return path


def _render(template: str, **values: object) -> str:
    # GitHub's own expressions have Jinja's usual braces.
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        variable_start_string="<<",
        variable_end_string=">>",
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(quoted=_quoted, toml=_toml)
    return environment.get_template(template).render(values)


def _quoted(value: object) -> str:
    """JSON's strings and lists are also TOML's and YAML's, with the escapes that all three have."""
    characters = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in characters)


def _toml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if not isinstance(value, dict):
        return _quoted(value)
    keys = (key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _quoted(key) for key in value)
    entries = map("{} = {}".format, keys, map(_toml, value.values()))
    return f"{{ {', '.join(entries)} }}"


# The CI job.


def _secret_error(flag: str, what: str) -> UsageError:
    return UsageError(
        f"--{flag} contains {what}, which would be committed with the workflow. Leave --{flag} "
        f"out, and set RM_{flag.upper()} in the workflow from a CI secret."
    )


def _single_models(spec: ModelSpec) -> list[ModelSpec]:
    """From the spec alone: building a model would import the user's code, or torch."""
    if spec.kind == "penalised":
        path = spec.folder / Path(spec.target).expanduser()
        stored, options = read_penalty(path), dict(spec.options)
        inner = options.pop("wraps", stored.model)
        spec = parse_spec((inner if isinstance(inner, dict) else {"model": inner}) | options)
    return [each for part in spec.parts for each in _single_models(part)] or [spec]


def _needs_hf(spec: ModelSpec) -> bool:
    """A served model needs transformers if its chat template is applied here."""
    kind = MODELS.load(spec.kind) if spec.kind not in _LOCAL_KINDS else None
    needs_text = getattr(kind, "needs_text", False) and "template" not in spec.options
    return kind is None or needs_text or "tokenizer" in spec.options


def _may_be_paid(spec: ModelSpec) -> bool:
    """A judge at any address may be a gateway to a provider. A served reward model is free."""
    kind = MODELS.load(spec.kind)
    return "price" in spec.options or (kind.remote and not issubclass(kind, ServedModel))


def _with_hf(requirement: str) -> str:
    """A URL needs the package's name before it can take an extra. A path takes it at its end."""
    if re.match(r"[a-z+]+://", requirement):
        requirement = f"rmtests @ {requirement}"
    found = re.fullmatch(
        r"(rmtests(?=\s*[\[@=<>~])|.*?(?=(?:\[[^\]]*\])?$))(?:\[([^\]]*)\])?(.*)", requirement
    )
    assert found
    extras = dict.fromkeys([*re.findall(r"[\w.-]+", found[2] or ""), "hf"])
    return f"{found[1]}[{','.join(extras)}]{found[3]}"


def _key_variables(spec: ModelSpec, base_url: str | None) -> list[str]:
    if secret := next(filter(_SECRET_OPTION.search, spec.options), None):
        raise UsageError(
            f"--model: {secret!r} would be committed with the workflow. Remove it, and give the "
            "name of the key's variable as api_key_env."
        )
    if not MODELS.load(spec.kind).remote:
        return []
    if named := spec.options.get("api_key_env"):
        if not isinstance(named, str) or not _VARIABLE.fullmatch(named):
            raise UsageError("--model: api_key_env takes a variable's name, such as JUDGE_KEY.")
        return [named]
    try:
        url = urlsplit(str(spec.options.get("base_url") or base_url or ""))
    except ValueError as error:
        raise UsageError(f"--model: base_url is not a URL ({error}). Fix it.") from None
    provider = provider_of_url(url) if url.geturl() else provider_of_model(spec.target)
    return [provider.key_variable if provider else "RMTESTS_API_KEY"]


def _own_requirement() -> str | None:
    """Where this copy came from, if a CI machine can fetch it too. It is on no package index."""
    try:
        recorded = importlib.metadata.distribution("rmtests").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        return None
    origin = json.loads(recorded or "{}")
    url = origin.get("url", "")
    if not url.startswith(("https://", "ssh://")) or "?" in url or _CREDENTIALS.search(url):
        return None
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if inner := origin.get("subdirectory"):
        url += f"#subdirectory={inner}"
    return f"rmtests @ {url}"


def _project_requirements() -> list[str]:
    """pip's arguments for the project's own dependencies, which its tests and functions import."""
    if Path("requirements.txt").is_file():
        return ["-r", "requirements.txt"]
    config = Path("pyproject.toml")
    built = config.is_file() and b"[build-system]" in config.read_bytes()
    return ["-e", "."] if built or Path("setup.py").is_file() else []
