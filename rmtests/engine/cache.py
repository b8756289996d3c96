"""Raw answers in SQLite.

There is one rule for reuse. A run may read the answers of every earlier run if the model is known
to be the same. Otherwise it may only continue the runs that did not finish.
"""

import json
import random
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rmtests.core.errors import UsageError
from rmtests.core.text import counted, listed, printable
from rmtests.engine.limits import Receipt
from rmtests.models.base import Reuse

if TYPE_CHECKING:
    from rmtests.models.function.dependencies import Dependencies

FORMAT_VERSION = 1
# For how long a provider's model is trusted to be the same under one name.
HOSTED_DAYS = 7
HOW_TO_RESUME = (
    "Unless you change the model or its code, rerun with {} to pay only for what is missing."
)
# With these settings, a commit survives a killed process without waiting for the disk.
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY, model TEXT NOT NULL, purpose TEXT NOT NULL,
    started REAL NOT NULL, finished INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS answers (
    model TEXT NOT NULL, key TEXT NOT NULL, run INTEGER NOT NULL, stored REAL NOT NULL,
    raw TEXT NOT NULL, checksum INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS answers_by_key ON answers (model, key);
CREATE TABLE IF NOT EXISTS dependencies (
    run INTEGER NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, digest TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS dependencies_by_run ON dependencies (run);
CREATE TABLE IF NOT EXISTS receipts (
    run INTEGER NOT NULL, key TEXT NOT NULL, receipt TEXT NOT NULL, PRIMARY KEY (run, key)
) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS delete_receipt AFTER DELETE ON answers BEGIN
    DELETE FROM receipts WHERE run = old.run AND key = old.key;
END;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_KEYS_PER_QUERY = 500
_SECONDS_TO_CONNECT = 10
# By key: a raw answer and its receipt. Fast, free answers and those of older releases have none.
Entries = dict[str, tuple[Any, Receipt | None]]


@dataclass(frozen=True)
class ReuseRules:
    reuse: Reuse
    # The user stated `--rm-version`.
    versioned: bool = False
    fresh: bool = False
    resume: bool = False
    # A comparison or a snapshot update, which must notice that a hosted model has changed.
    watching_drift: bool = False
    # Shards that share a cache each have a last run of their own.
    shard: str = ""

    @property
    def checks_drift(self) -> bool:
        return self.reuse is Reuse.BY_NAME and self.watching_drift

    @property
    def lacks_version(self) -> bool:
        return self.reuse is Reuse.BY_VERSION and not self.versioned

    @property
    def model_is_known(self) -> bool:
        """Whether an equal key means the same model."""
        return not (self.checks_drift or self.lacks_version)

    @property
    def purpose(self) -> str:
        """A run continues only runs with the same purpose."""
        return f"drift {self.shard}".strip() if self.checks_drift else self.shard


class AnswerCache:
    """One model's answers for one run. If the cache fails, the run goes on, with a notice."""

    def __init__(
        self,
        folder: Path,
        model_key: str,
        rules: ReuseRules,
        dependencies: "Dependencies | None" = None,
        old_key: str | None = None,
    ) -> None:
        self.notices: list[str] = []
        # When the oldest answer that `lookup` gave was stored, in seconds since the epoch.
        self.oldest_reused: float | None = None
        self._path = folder / "answers.sqlite"
        self._model_key = model_key
        self._model_keys = [model_key, old_key or model_key]
        self._rules = rules
        self._dependencies = dependencies
        self._dependencies_stored = 0
        if dependencies:
            dependencies.capture()
        # Answers from before this time have expired.
        self._cutoff = time.time() - HOSTED_DAYS * 86400 if rules.reuse is Reuse.BY_NAME else 0.0
        self._lock = threading.Lock()
        self._storing = True
        self._closed = False
        # Made with the first answer, so that a run that got none never hides the one before it.
        self._run: int | None = None
        # The earlier runs whose answers this one may read.
        self._reusable: set[int] = set()
        # The unfinished runs that this one continues, or with `--rm-fresh` discards.
        self._replaced: set[int] = set()
        try:
            self._db = self._open()
            self._choose_runs()
        except (OSError, sqlite3.Error) as error:
            raise UsageError(
                f"Cannot use the answer cache {self._path}: {error}. Give --rm-cache a folder "
                "that is writable and has free space."
            ) from None

    @property
    def resumed(self) -> bool:
        return bool(self._replaced) and not self._rules.fresh

    @property
    def needs_resume(self) -> bool:
        """Whether this run has stored answers that only `--rm-resume` can reach."""
        return self._rules.lacks_version and (self.resumed or self._run is not None)

    def lookup(self, keys: Sequence[str]) -> Entries:
        """The newest reusable answer to each key that has one."""
        if self._closed or not self._reusable:
            return {}
        try:
            rows = self._select(keys)
        except sqlite3.Error as error:
            self._recover(error)
            return {}
        times = [stored for stored, _, _ in rows.values()]
        self.oldest_reused = min(filter(None, [self.oldest_reused, *times]), default=None)
        return {k: (json.loads(raw.decode()), _receipt(r)) for k, (_, raw, r) in rows.items()}

    def store(self, entries: Entries) -> None:
        """The answers survive a kill once this returns."""
        if not entries or not self._storing:
            return
        texts = [(key, json.dumps(raw)) for key, (raw, _) in entries.items()]
        now, model = time.time(), self._model_key
        try:
            with self._lock, self._db:
                self._run = run = self._run or self._begin_run(now)
                self._store_dependencies()
                self._db.executemany(
                    "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?)",
                    [(model, k, run, now, raw, _checksum(k, raw.encode())) for k, raw in texts],
                )
                self._db.executemany(
                    "INSERT OR REPLACE INTO receipts VALUES (?, ?, ?)",
                    [
                        (run, k, json.dumps(receipt))
                        for k, (_, receipt) in entries.items()
                        if receipt
                    ],
                )
        except sqlite3.Error as error:
            self._stop_storing(error)

    def reuse_own_answers(self) -> None:
        """For a run that keeps no answers in memory."""
        if self._run is not None:
            self._reusable = self._reusable | {self._run}

    def close(self, *, finished: bool) -> None:
        """A later run may resume one that is not finished."""
        if self._closed:
            return
        self._closed = True
        try:
            with self._lock, self._db:
                if finished:
                    self._mark_finished([self._run, *(self._replaced if self.resumed else ())])
        except sqlite3.Error as error:
            self._stop_storing(error)
        with self._lock:
            self._storing = False
            self._db.close()

    def _choose_runs(self) -> None:
        rules = self._rules
        # The runs since the last one that finished.
        unfinished: set[int] = set()
        runs = self._runs_of_same_model()
        for run, purpose, started, finished in runs:
            if purpose == rules.purpose and started >= self._cutoff:
                unfinished = set() if finished else unfinished | {run}
        if rules.model_is_known:
            self._reusable = set() if rules.fresh else {run for run, *_ in runs}
        elif rules.fresh:
            self._replaced = unfinished
        elif rules.resume or rules.checks_drift:
            self._replaced = self._reusable = unfinished
            if rules.resume and not unfinished:
                self.notices.append("--rm-resume found no unfinished run of this model.")
        elif unfinished:
            query = "SELECT key, run FROM answers WHERE model IN (?, ?) AND run >= ?"
            rows = self._db.execute(query, [*self._model_keys, min(unfinished)])
            count = len({key for key, run in rows if run in unfinished})
            self.notices.append(
                f"{counted(len(unfinished), 'unfinished run')} of this model left "
                f"{counted(count, 'answer')}. If the model has not changed since, reuse them with "
                "--rm-resume. If it has, discard them with --rm-fresh."
            )

    def _runs_of_same_model(self) -> list[list[Any]]:
        """The runs with this model's key. For a function, only those with its code and values."""
        query = "SELECT model, id, purpose, started, finished FROM runs WHERE model IN (?, ?)"
        same = []
        changes: list[str] = []
        for key, *run in self._db.execute(f"{query} ORDER BY id", self._model_keys).fetchall():
            # A run under the old key has no record. Its answers are reused as they are.
            changes = []
            if self._dependencies and key == self._model_key:
                query = "SELECT kind, name, digest FROM dependencies WHERE run = ?"
                rows = self._db.execute(query, run[:1])
                changes = self._dependencies.changes([(k, json.loads(n), d) for k, n, d in rows])
            if not changes:
                same.append(run)
        rules = self._rules
        if changes and not same and (rules.resume or (rules.model_is_known and not rules.fresh)):
            self.notices.append(
                "The function's stored answers are not reused, because of a change in "
                f"{printable(listed(changes, 3), 300)}."
            )
        return same

    def _select(self, keys: Sequence[str]) -> dict[str, tuple[float, bytes, bytes | None]]:
        """By key: the time, the answer and the receipt in its newest reusable row."""
        found = {}
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            some = keys[start : start + _KEYS_PER_QUERY]
            # As bytes, so that damage shows as a wrong checksum and not as a decoding error.
            query = (
                "SELECT key, run, stored, CAST(raw AS BLOB), checksum, CAST(receipt AS BLOB) "
                "FROM answers LEFT JOIN receipts USING (run, key) "
                f"WHERE model IN (?, ?) AND stored >= ? AND key IN ({','.join('?' * len(some))}) "
                "ORDER BY answers.rowid"
            )
            with self._lock:
                rows = self._db.execute(query, [*self._model_keys, self._cutoff, *some]).fetchall()
            for key, run, stored, raw, checksum, receipt in rows:
                if checksum != _checksum(key, raw):
                    raise sqlite3.DatabaseError("an answer does not match its checksum")
                if run in self._reusable:
                    found[key] = stored, raw, receipt
        return found

    def _begin_run(self, now: float) -> int | None:
        if self._rules.fresh:
            self._mark_finished(self._replaced)
        # Delete this model's answers that no run can reuse. Their runs' rows stay, as markers.
        query = "DELETE FROM answers WHERE model IN (?, ?) AND "
        if self._rules.lacks_version:
            finished = "run IN (SELECT id FROM runs WHERE finished)"
            self._db.execute(query + finished, self._model_keys)
        elif self._cutoff:
            self._db.execute(query + "stored < ?", [*self._model_keys, self._cutoff])
        self._dependencies_stored = 0
        query = "INSERT INTO runs (model, purpose, started) VALUES (?, ?, ?)"
        return self._db.execute(query, [self._model_key, self._rules.purpose, now]).lastrowid

    def _store_dependencies(self) -> None:
        """Runs with each answer: its call may have read a new file, and a kill may follow."""
        if self._dependencies and (entries := self._dependencies.record(self._dependencies_stored)):
            # As JSON, since a file's name need not be valid UTF-8.
            rows = [(self._run, kind, json.dumps(name), found) for kind, name, found in entries]
            self._db.executemany("INSERT INTO dependencies VALUES (?, ?, ?, ?)", rows)
            self._dependencies_stored += len(rows)

    def _mark_finished(self, runs: Iterable[int | None]) -> None:
        self._db.executemany("UPDATE runs SET finished = 1 WHERE id = ?", [[run] for run in runs])

    def _open(self) -> sqlite3.Connection:
        folder = self._path.parent
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        try:
            return _connect(self._path)
        except sqlite3.OperationalError:
            raise  # The fault of the disk or of another process, not of the file.
        except sqlite3.DatabaseError as error:
            return self._replace_damaged_file(error)

    def _replace_damaged_file(self, error: Exception) -> sqlite3.Connection:
        aside = self._path.with_name(f"damaged-{time.time_ns()}.sqlite")
        for suffix in ("", "-wal", "-shm"):
            if (part := Path(f"{self._path}{suffix}")).exists():
                part.rename(f"{aside}{suffix}")
        self.notices.append(
            f"The answer cache was damaged ({error}), so its calls are made again. The damaged "
            f"file is set aside as {aside}."
        )
        return _connect(self._path)

    def _recover(self, error: sqlite3.Error) -> None:
        """After a failed look-up, nothing more is reused."""
        self._reusable, self._replaced = set(), set()
        if isinstance(error, sqlite3.OperationalError):
            self._stop_storing(error)
            return
        try:
            with self._lock:
                self._db.close()
                self._db, self._run = self._replace_damaged_file(error), None
        except (OSError, sqlite3.Error) as failure:
            self._stop_storing(failure)

    def _stop_storing(self, error: Exception) -> None:
        if self._storing:
            self.notices.append(
                f"The answer cache {self._path} failed ({error}). The run continued, but later "
                "answers were not stored. Free some disk space, or choose a folder with --rm-cache."
            )
        self._storing = False


def _connect(path: Path) -> sqlite3.Connection:
    deadline = time.monotonic() + _SECONDS_TO_CONNECT
    while True:
        db = sqlite3.connect(path, timeout=30, check_same_thread=False)
        try:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise UsageError(
                    f"The answer cache {path} has format {version}, from a newer rmtests. "
                    "Upgrade rmtests, or choose another folder with --rm-cache."
                )
            if (health := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(health.splitlines()[-1])
            db.executescript(_SCHEMA)
            return db
        except BaseException as error:
            db.close()
            # Two runs that switch a new file to write-ahead logging at once get "busy" at once.
            is_busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
            if not is_busy or time.monotonic() > deadline:
                raise
        time.sleep(random.SystemRandom().uniform(0, 0.1))


def _receipt(stored: bytes | None) -> Receipt | None:
    try:
        return Receipt(*json.loads(stored)) if stored else None
    except (ValueError, TypeError):
        return None  # The answer is still good if only its receipt is damaged.


def _checksum(key: str, raw: bytes | None) -> int:
    return zlib.crc32(raw or b"", zlib.crc32(key.encode()))
