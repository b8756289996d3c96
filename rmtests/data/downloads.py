"""Downloads from GitHub and the Hugging Face Hub. A failure is an error, never other data."""

import gzip
import hashlib
import logging
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote

import platformdirs
import pydantic

from rmtests.core.errors import UsageError
from rmtests.core.options import Schema
from rmtests.core.text import digest, printable, suggestion
from rmtests.data.rows import format_of
from rmtests.data.source import MAX_FILE_BYTES

if TYPE_CHECKING:
    from huggingface_hub.hf_api import RepoSibling

_RETRIES = 2
_TIMEOUT_SECONDS = (10, 60)  # To connect, and to read.


class DownloadError(Exception):
    """Why a download failed. It never holds a URL, since a mirror's may hold a password."""


class _TransientError(DownloadError, ValueError):
    """A failure that is worth a retry. pooch retries after a `ValueError`."""


def _data_folder() -> Path:
    chosen = os.environ.get("RMTESTS_DATA_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("rmtests") / "data"


def _safe_join(folder: Path, relative: str) -> Path:
    """Join a path that a server named, which must not lead out of the folder."""
    parts = PurePosixPath(relative).parts
    if not parts or parts[0].startswith("/") or ".." in parts or {*relative} & {*"\\:\0"}:
        raise DownloadError(f"'{printable(relative, 80)}' is not a safe name for a file")
    return folder.joinpath(*parts)


def _check_digest(file: Path, git_blob: str | None, sha256: str | None = None) -> None:
    if sha256:
        expected, hasher = sha256, hashlib.sha256()
    elif git_blob:
        # The length of an id tells which of git's two hashes the repository uses.
        algorithm = hashlib.sha256 if len(git_blob) == 64 else hashlib.sha1
        header = b"blob %d\0" % file.stat().st_size
        expected, hasher = git_blob, algorithm(header, usedforsecurity=False)
    else:
        return
    with file.open("rb") as saved:
        if hashlib.file_digest(saved, lambda: hasher).hexdigest() != expected:
            raise _TransientError("it is truncated or altered (its checksum is wrong)")


@contextmanager
def download_errors(what: str) -> Iterator[None]:
    """Turn a failed download or a disk error into a `UsageError` with its remedy."""
    try:
        yield
    except DownloadError as error:
        raise UsageError(
            f"Could not download {what}: {error}. "
            "Try again, or get the data yourself and give its path: --rm-bench NAME=PATH."
        ) from None
    except OSError as error:
        raise UsageError(
            f"Could not save {what} in {_data_folder()}: {error.strerror or error}. "
            "Set RMTESTS_DATA_DIR to a folder that is writable and has free space."
        ) from None


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    """A path to build a file or folder at. It becomes `target` only if nothing goes wrong."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        draft = Path(scratch, "draft")
        yield draft
        try:
            draft.replace(target)
        except OSError:
            # Another run got there first.
            if not target.exists():
                raise


# GitHub.


def github_file(repo: str, commit: str, path: str, *, git_blob: str | None = None) -> Path:
    """The file, downloaded once. `git_blob` is its id in git, which it is checked against."""
    target = _data_folder() / "github" / repo / commit / "files" / path
    with download_errors(f"{path} of {repo} from GitHub"):
        if not target.is_file():
            _fetch(f"{repo}/raw/{commit}/{path}", target, git_blob)
    return target


def github_folder(repo: str, commit: str, folder: str) -> Path:
    """The folder, downloaded once. It comes from the commit's archive, which needs no token."""
    target = _data_folder() / "github" / repo / commit / "folders" / quote(folder, safe="")
    with download_errors(f"{folder} of {repo} from GitHub"):
        if not target.is_dir():
            with _draft_of(target) as draft:
                archive = draft.with_name("archive")
                _fetch(f"{repo}/archive/{commit}.tar.gz", archive)
                try:
                    _unpack(archive, folder, draft)
                except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
                    raise DownloadError("the archive is truncated or damaged") from None
    return target


def _fetch(path: str, target: Path, git_blob: str | None = None) -> None:
    """Download a path of GitHub with retries. `target` appears only when it is complete."""
    import pooch  # type: ignore[import-untyped]

    def download(url: str, temporary: str, registry: object) -> None:
        file = Path(temporary)
        file.unlink()  # Only its owner could read it, and users may share the folder.
        _save_response(url, file)
        _check_digest(file, git_blob)

    server = os.environ.get("RMTESTS_GITHUB_URL") or "https://github.com"
    urls = {target.name: f"{server.rstrip('/')}/{quote(path)}"}
    registry = pooch.Pooch(target.parent, "", {target.name: None}, urls, retry_if_failed=_RETRIES)
    # pooch logs the URL, which may hold a password.
    mute = logging.Filter("nothing")
    pooch.get_logger().addFilter(mute)
    try:
        registry.fetch(target.name, downloader=download)
    finally:
        pooch.get_logger().removeFilter(mute)


def _save_response(url: str, file: Path) -> None:
    """The messages of `requests` are replaced, since they quote the URL."""
    import requests

    try:
        reply = requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS)
        with reply, file.open("xb") as saved:
            if (status := reply.status_code) != 200:
                is_transient = status in (408, 429) or status >= 500
                raise (_TransientError if is_transient else DownloadError)(f"HTTP {status}")
            if reply.headers.get("content-type", "").startswith("text/html"):
                raise DownloadError("the reply is a web page, perhaps from a proxy")
            length = reply.headers.get("content-length", "")
            _check_size(int(length) if length.isdecimal() else 0)
            for chunk in reply.iter_content(1 << 16):
                _check_size(saved.tell() + len(chunk))
                saved.write(chunk)
            saved.flush()
            os.fsync(saved.fileno())
    except requests.RequestException as error:
        if isinstance(error, ValueError):
            raise DownloadError("the server's address is not an http or https URL") from None
        name = type(error).__name__
        raise _TransientError(f"no connection, or the transfer was interrupted ({name})") from None


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise DownloadError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")


def _unpack(archive: Path, folder: str, destination: Path) -> None:
    """Extract one folder. `pooch.Untar` has no size limit, and trusts names on Python 3.11."""
    unpacked = 0
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
        for member in members:
            unpacked += member.size
            if unpacked > 4 * MAX_FILE_BYTES:
                raise DownloadError("the archive is too large once decompressed")
            # Everything is inside one folder that is named after the commit.
            name = member.name.partition("/")[2]
            content = members.extractfile(member) if member.isfile() else None
            if content and name.startswith(f"{folder}/"):
                file = _safe_join(destination, name.removeprefix(f"{folder}/"))
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("wb") as saved:
                    shutil.copyfileobj(content, saved)
        # gzip verifies its checksum only at the very end.
        while stream.read(1 << 20):
            pass
    if not destination.is_dir():
        raise DownloadError("the archive has no such folder")


# The Hugging Face Hub.

_REPO = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_SHARD = re.compile(r"(.+?)-\d{5}-of-\d{5}")
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_NOT_DATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "config.json"}


class _SplitFiles(Schema):
    split: str
    path: str | list[str]


class CardConfig(Schema):
    """An entry of `configs` in a data set's card."""

    config_name: str = "default"
    data_files: str | list[str | _SplitFiles] | dict[str, str | list[str]] | None = None
    data_dir: str = ""
    default: bool = False


class _Manifest(Schema):
    """The files of one split. It is written last, so it marks a complete download."""

    format_version: Literal[1]
    commit: str
    files: list[str]


def download_pinned_split(
    repo: str, *, split: str | None = None, commit: str = "main"
) -> list[Path]:
    """A benchmark's files. A downloaded copy of `main` is used in place of the pinned commit."""
    with download_errors(f"the data set {repo} from the Hugging Face Hub"):
        cached = _read_manifest(_manifest_path(repo, split, None, "main"))
    return (cached or download_split(repo, split, None, commit))[1]


def download_split(
    repo: str, split: str | None, config: str | None, revision: str
) -> tuple[str, list[Path]]:
    """A commit and the split's files, downloaded once: a branch's later commits are not seen."""
    manifest = _manifest_path(repo, split, config, revision)
    with download_errors(f"the data set {repo} from the Hugging Face Hub"):
        if cached := _read_manifest(manifest):
            return cached
        commit, files, configs = _list_repo(repo, revision)
        names = choose_files(repo, files, configs, config, split)
        paths = [_download(repo, commit, files[name], manifest.parent) for name in names]
        with _draft_of(manifest) as draft:
            record = _Manifest(format_version=1, commit=commit, files=names)
            draft.write_text(record.model_dump_json(), encoding="utf-8")
    return commit, paths


def _endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def _manifest_path(repo: str, split: str | None, config: str | None, revision: str) -> Path:
    if not _REPO.fullmatch(repo):
        raise UsageError(
            f"'{printable(repo, 100)}' is not the name of a data set on the Hub. Write it as "
            "owner/name, or give a file as `path`."
        )
    # Two servers may hold different data under one name.
    folder = _data_folder() / "hub" / repo / digest(_endpoint())[:8]
    return folder / f"{digest(revision, config, split)[:16]}.manifest"


def _read_manifest(manifest: Path) -> tuple[str, list[Path]] | None:
    """The commit and files of an earlier download, if all the files are still there."""
    try:
        record = _Manifest.model_validate_json(manifest.read_bytes())
    except (FileNotFoundError, pydantic.ValidationError):
        return None
    paths = [_safe_join(manifest.parent / record.commit, name) for name in record.files]
    return (record.commit, paths) if all(path.is_file() for path in paths) else None


def _list_repo(repo: str, revision: str) -> tuple[str, dict[str, "RepoSibling"], list[CardConfig]]:
    """The commit of a revision, its files by name, and the configs of its card."""
    from huggingface_hub import DatasetInfo
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

    # `dataset_info` makes the same request, but gives up at the first rate limit.
    with _hub_errors():
        reply = http_backoff(
            "GET",
            f"{_endpoint()}/api/datasets/{repo}/revision/{quote(revision, safe='')}?blobs=true",
            headers=build_hf_headers(),
            retry_on_exceptions=(),
            retry_on_status_codes=(408, 429, 500, 502, 503, 504),
            timeout=60,
        )
        hf_raise_for_status(reply)
    with suppress(KeyError, TypeError, ValueError):
        info = DatasetInfo(**{"id": repo, **reply.json()})
        configs = map(CardConfig.model_validate, getattr(info.card_data, "configs", []))
        if _COMMIT.fullmatch(info.sha):
            return info.sha, {file.rfilename: file for file in info.siblings}, list(configs)
    raise DownloadError("the server's reply is not a list of its files")


def _download(repo: str, commit: str, file: "RepoSibling", folder: Path) -> Path:
    from huggingface_hub import hf_hub_download

    target = _safe_join(folder / commit, file.rfilename)
    _check_size(file.size or 0)
    if not target.is_file():
        with _draft_of(target) as draft:
            with _hub_errors():
                saved = hf_hub_download(
                    repo,
                    file.rfilename,
                    repo_type="dataset",
                    revision=commit,
                    local_dir=draft.with_name("download"),
                    endpoint=_endpoint(),
                )
            _check_digest(Path(saved).rename(draft), file.blob_id, file.lfs and file.lfs.sha256)
    return target


@contextmanager
def _hub_errors() -> Iterator[None]:
    """Replace the library's messages, which may quote a URL or a header, and so a secret."""
    from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled

    try:
        yield
    except OfflineModeIsEnabled:
        raise DownloadError("HF_HUB_OFFLINE is set, and it was not downloaded before") from None
    except Exception as error:
        # A disk error, which `download_errors` reports.
        if isinstance(error, OSError) and error.errno:
            raise
        cause = error.__cause__ if isinstance(error, LocalEntryNotFoundError) else error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise DownloadError(
                f"HTTP {status}. Check its name and revision; if it is private or gated, run "
                "`hf auth login` or set HF_TOKEN"
            ) from None
        failed = f"the connection failed or was interrupted ({type(cause).__name__})"
        raise DownloadError(f"HTTP {status}" if status else failed) from None


def choose_files(
    repo: str,
    names: Iterable[str],
    configs: Sequence[CardConfig],
    config: str | None,
    split: str | None,
) -> list[str]:
    """A split's files: by the card, or else with folders as configs and file names as splits."""
    files = sorted(name for name in names if _is_data(PurePosixPath(name)))
    splits = {}
    if files and configs:
        splits = _declared_splits(files, _choose_config(repo, configs, config))
    elif files:
        splits = _splits_by_name(_config_files(repo, files, config))
    splits = {name: members for name, members in splits.items() if members}
    if not splits:
        raise UsageError(
            f"The data set {repo} holds no JSON, JSON Lines, CSV, TSV or Parquet file, or its card "
            "names none of its data files. Export it, and give its path: --rm-bench NAME=PATH."
        )
    if split is None and len(splits) == 1:
        [split] = splits
    if split not in splits:
        raise _choice_error(repo, "split", split, splits)
    return splits[split]


def _is_data(path: PurePosixPath) -> bool:
    hidden = any(part.startswith((".", "__")) for part in path.parts)
    return format_of(path) not in (None, "xlsx") and not hidden and path.name not in _NOT_DATA


def _choice_error(repo: str, noun: str, wanted: str | None, known: Iterable[str]) -> UsageError:
    problem = f"has no {noun} {wanted!r}" if wanted else f"has several {noun}s, so set `{noun}`"
    hint = suggestion(wanted or "", known)
    return UsageError(printable(f"The data set {repo} {problem}. {hint}"))


def _choose_config(repo: str, configs: Sequence[CardConfig], wanted: str | None) -> CardConfig:
    for config in configs:
        is_default = config.default or config.config_name == "default" or len(configs) == 1
        if config.config_name == wanted or (wanted is None and is_default):
            return config
    raise _choice_error(repo, "config", wanted, [config.config_name for config in configs])


def _declared_splits(files: list[str], config: CardConfig) -> dict[str, list[str]]:
    folder, declared = PurePosixPath(config.data_dir), config.data_files
    if declared is None:
        return _splits_by_name([name for name in files if folder in PurePosixPath(name).parents])
    if isinstance(declared, dict):
        declared = [_SplitFiles(split=split, path=path) for split, path in declared.items()]
    patterns: dict[str, list[str]] = {}
    for entry in [declared] if isinstance(declared, str) else declared:
        split, paths = ("train", entry) if isinstance(entry, str) else (entry.split, entry.path)
        for path in [paths] if isinstance(paths, str) else paths:
            patterns.setdefault(split, []).append(str(folder / path))
    return {
        split: [name for name in files if any(_matches_glob(name, glob) for glob in globs)]
        for split, globs in patterns.items()
    }


def _matches_glob(name: str, glob: str) -> bool:
    """A single * stays inside its folder, and ** stands for any number of folders."""
    parts = name.split("/")
    # The numbers of leading parts that the pattern so far can match.
    used = {0}
    for pattern in glob.split("/"):
        if pattern == "**" and used:
            used = set(range(min(used), len(parts) + 1))
        else:
            used = {at + 1 for at in used - {len(parts)} if fnmatchcase(parts[at], pattern)}
    return len(parts) in used


def _config_files(repo: str, files: list[str], config: str | None) -> list[str]:
    """The files of one config. Each folder that is not named after a split is a config."""
    folders: dict[str, list[str]] = {}
    for name in files:
        parts = [part for part in PurePosixPath(name).parent.parts if part not in _SPLIT_WORDS]
        folders.setdefault("/".join(parts) or "default", []).append(name)
    if config in (None, "default"):
        # The `datasets` library pushes shards to data/. Other files are then not the data.
        pushed = [name for name in folders.get("data", []) if _SHARD.match(name)]
        if pushed or len(folders) == 1:
            return pushed or files
    if (config or "default") not in folders:
        raise _choice_error(repo, "config", config, folders)
    return folders[config or "default"]


def _splits_by_name(files: list[str]) -> dict[str, list[str]]:
    if not any(map(_names_split, files)):
        # The Hub calls all such files train. Each file can be chosen alone too.
        alone = {_stem(name): [name] for name in files} if len(files) > 1 else {}
        return {"train": files, **alone}
    # The files' common folder may be named like a split, and yet hold several: eval/train.csv.
    shared = posixpath.dirname(posixpath.commonprefix(files))
    inner = [name.removeprefix(f"{shared}/") for name in files]
    paths = inner if len(set(map(_split_of, filter(_names_split, inner)))) > 1 else files
    splits: dict[str, list[str]] = {}
    for name, path in zip(files, paths, strict=True):
        splits.setdefault(_split_of(path), []).append(name)
    return splits


def _names_split(name: str) -> bool:
    return bool(_split_word(name) or _SHARD.match(PurePosixPath(name).name))


def _split_of(name: str) -> str:
    path = PurePosixPath(name)
    if shard := _SHARD.match(path.name):
        return _split_word(str(path.parent)) or shard[1]
    return _split_word(name) or _stem(name)


def _stem(name: str) -> str:
    return PurePosixPath(name.removesuffix(".gz")).stem


def _split_word(name: str) -> str | None:
    words = re.split(r"[^a-z]+", name.lower())
    return next((_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS), None)
