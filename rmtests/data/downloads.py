"""Downloads from GitHub and the Hugging Face Hub. A failure is an error, never other data."""

import gzip
import hashlib
import logging
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import platformdirs

from rmtests.core.errors import UsageError
from rmtests.core.text import printable
from rmtests.data.source import MAX_FILE_BYTES

_RETRIES = 2
_TIMEOUT_SECONDS = (10, 60)  # To connect, and to read.


class DownloadError(Exception):
    """Why a download failed. It never holds a URL, since a mirror's may hold a password."""


class _TransientError(DownloadError, ValueError):
    """A failure that is worth a retry. pooch retries after a `ValueError`."""


def data_folder() -> Path:
    chosen = os.environ.get("RMTESTS_DATA_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("rmtests") / "data"


def safe_join(folder: Path, relative: str) -> Path:
    """Join a path that a server named, which must not lead out of the folder."""
    parts = PurePosixPath(relative).parts
    if not parts or parts[0].startswith("/") or ".." in parts or {*relative} & {*"\\:\0"}:
        raise DownloadError(f"'{printable(relative, 80)}' is not a safe name for a file")
    return folder.joinpath(*parts)


def check_digest(file: Path, git_blob: str | None, sha256: str | None = None) -> None:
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
            raise _TransientError("it is cut short or altered (its checksum is wrong)")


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
            f"Could not keep {what} in {data_folder()}: {error.strerror or error}. "
            "Set RMTESTS_DATA_DIR to a folder that has room and can be written."
        ) from None


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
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


def github_file(repo: str, commit: str, path: str, *, git_blob: str | None = None) -> Path:
    """The file, downloaded once. `git_blob` is its id in git, which it is checked against."""
    target = data_folder() / "github" / repo / commit / "files" / path
    with download_errors(f"{path} of {repo} from GitHub"):
        if not target.is_file():
            _fetch(f"{repo}/raw/{commit}/{path}", target, git_blob)
    return target


def github_folder(repo: str, commit: str, folder: str) -> Path:
    """The folder, downloaded once. It comes from the commit's archive, which needs no token."""
    target = data_folder() / "github" / repo / commit / "folders" / quote(folder, safe="")
    with download_errors(f"{folder} of {repo} from GitHub"):
        if not target.is_dir():
            with draft_of(target) as draft:
                archive = draft.with_name("archive")
                _fetch(f"{repo}/archive/{commit}.tar.gz", archive)
                try:
                    _unpack(archive, folder, draft)
                except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
                    raise DownloadError("the archive is cut short or damaged") from None
    return target


def _fetch(path: str, target: Path, git_blob: str | None = None) -> None:
    """Download a path of GitHub with retries. `target` appears only when it is complete."""
    import pooch  # type: ignore[import-untyped]

    def download(url: str, temporary: str, registry: object) -> None:
        file = Path(temporary)
        file.unlink()  # Only its owner could read it, and users may share the folder.
        _save_response(url, file)
        check_digest(file, git_blob)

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
                raise DownloadError("a web page came in its place, perhaps from a proxy")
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
        raise _TransientError(f"no connection, or the transfer was cut short ({name})") from None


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
                raise DownloadError("the archive is too large once unpacked")
            # Everything is inside one folder that is named after the commit.
            name = member.name.partition("/")[2]
            content = members.extractfile(member) if member.isfile() else None
            if content and name.startswith(f"{folder}/"):
                file = safe_join(destination, name.removeprefix(f"{folder}/"))
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("wb") as saved:
                    shutil.copyfileobj(content, saved)
        # gzip verifies its checksum only at the very end.
        while stream.read(1 << 20):
            pass
    if not destination.is_dir():
        raise DownloadError("the archive has no such folder")
