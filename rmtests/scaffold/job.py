"""What a CI job needs beside the config: rmtests itself, the model, and the model's key."""

import importlib.metadata
import json
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from rmtests.core.errors import UsageError
from rmtests.core.secrets import hide_secrets
from rmtests.models.base import ModelSpec
from rmtests.models.remote.providers import provider_of_model, provider_of_url
from rmtests.models.spec import parse_spec
from rmtests.registry import MODELS
from rmtests.run.config import Config

_LOCAL_KINDS = ("hf", "dpo", "prm")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]{0,63}")
# Credentials before a host. With SSH, that place holds only a user's name.
_CREDENTIALS = re.compile(r"https?:\\?/\\?/[^/\s\"]*@|://[^/\s\":@]*:[^/\s\"@]*@", re.I)
_SECRET_OPTION = re.compile(r"^((api|auth|access|hf)_?)?(key|token)$|secret|password|headers", re.I)


@dataclass(frozen=True)
class Job:
    # None: the job reads the CI variable RM_MODEL.
    model: str | None
    # A requirement for pip. None: the job reads the CI variable RM_INSTALL.
    requirement: str | None
    # The variables that the job fills from CI's secrets.
    secrets: list[str]
    # pip's arguments for the project's own dependencies, which its tests and functions import.
    project: list[str]


def plan_job(model: str | None, install: str | None, config: Config, folder: Path) -> Job:
    for flag, value in (("--model", model), ("--install", install)):
        _check_fit_to_commit(flag, value)
    spec = None if model is None else parse_spec(model, named=config.settings.models)
    keys = _keys(spec, config.settings.base_url) if spec else ["OPENAI_API_KEY"]
    # After `parse_spec`, which learns the secrets in the model's options.
    for flag, value in (("--model", model), ("--install", install)):
        if hide_secrets(value) != value:
            raise UsageError(
                f"{flag} holds a key, and the workflow is a file that you commit. Remove it, and "
                "keep it in a secret of your CI. A URL with a key can go in OPENAI_BASE_URL."
            )
    extras = "[hf]" if spec and spec.kind in _LOCAL_KINDS else ""
    return Job(model, install or _own_source(extras), keys, _project(folder))


def _check_fit_to_commit(flag: str, value: str | None) -> None:
    if value is None:
        return
    if not value.strip() or not value.isprintable() or "${{" in value:
        raise UsageError(f"{flag} must be one line of text, without '${{{{'.")
    if _CREDENTIALS.search(value):
        raise UsageError(
            f"{flag} has credentials in a URL, and the workflow is a file that you commit. "
            "Remove them, and keep them in a secret of your CI."
        )


def _keys(spec: ModelSpec, base_url: str | None) -> list[str]:
    if secret := next(filter(_SECRET_OPTION.search, spec.options), None):
        raise UsageError(
            f"--model: {secret!r} would be written into the workflow. Remove it; api_key_env names "
            "the variable that holds a key."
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


def _own_source(extras: str) -> str | None:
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
    return f"rmtests{extras} @ {url}"


def _project(folder: Path) -> list[str]:
    if (folder / "requirements.txt").is_file():
        return ["-r", "requirements.txt"]
    config = folder / "pyproject.toml"
    built = config.is_file() and b"[build-system]" in config.read_bytes()
    return ["-e", "."] if built or (folder / "setup.py").is_file() else []
