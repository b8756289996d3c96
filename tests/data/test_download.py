import hashlib
import io
import json
import logging
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pooch
import pytest
from huggingface_hub import constants

from rmtests.core.errors import UsageError
from rmtests.core.text import digest
from rmtests.data import downloads
from rmtests.data.downloads import (
    CardConfig,
    choose_files,
    download_pinned_split,
    github_file,
    github_folder,
)
from tests.support.runs import STORED

from .files import AWKWARD_PAIRS, isolate_hub, json_lines, loaded, write

COMMIT = "a" * 40
BODY = b"hello world\n"
# From `git hash-object`.
BLOB = "3b18e512dba79e4c8300dd08aeb37f8e728b8dad"
SHA256_BLOB = "0bd69098bd9b9cc5934a610ab65da429b525361147faa7b5b922919e9a23143d"
RAW = f"/o/r/raw/{COMMIT}/data/a%20b.json"
ARCHIVE = f"/o/r/archive/{COMMIT}.tar.gz"
LISTING = "/api/datasets/o/r/revision/main?blobs=true"
RESOLVE = f"/datasets/o/r/resolve/{COMMIT}/"


def reply(body=b"", status=200, **headers):
    return status, {"content-length": len(body)} | headers, body


def cut(body):
    return 200, {"content-length": len(body)}, body[:-3]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.tokens.add(self.headers["Authorization"])
        replies = self.server.replies.get(self.path, [reply(status=404)])
        is_used_up = len(replies) > 1 and (self.command == "GET" or replies[0][0] == 429)
        status, headers, body = replies.pop(0) if is_used_up else replies[0]
        self.send_response(status)
        for name, value in ({"x-repo-commit": COMMIT, "etag": "e"} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def log_message(self, *args):
        pass


@pytest.fixture
def start_server():
    started = []

    def start():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.replies, server.requests, server.tokens = {}, [], set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        started.append(server)
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.fixture
def waits(monkeypatch, tmp_path):
    return isolate_hub(monkeypatch, tmp_path)


@pytest.fixture(autouse=True)
def server(start_server, tmp_path, monkeypatch, waits):
    server = start_server()
    monkeypatch.setenv("RMTESTS_DATA_DIR", str(tmp_path / "kept"))
    monkeypatch.setenv("RMTESTS_GITHUB_URL", server.url)
    monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return server


def kept(tmp_path):
    return [path for path in (tmp_path / "kept").rglob("*") if path.is_file()]


def get_file():
    return github_file("o/r", COMMIT, "data/a b.json", git_blob=BLOB)


def test_a_file_is_downloaded_once_and_without_a_token(server):
    server.replies[RAW] = [reply(BODY)]
    assert get_file().read_bytes() == get_file().read_bytes() == BODY
    assert server.requests == [(RAW, None)]


def test_transient_errors_are_tried_again(server):
    server.replies[RAW] = [reply(status=503), cut(BODY), reply(BODY)]
    assert get_file().read_bytes() == BODY


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (cut(BODY), "interrupted"),
        ((200, {}, BODY[:5]), "checksum"),
        (reply(BODY.upper()), "checksum"),
        (reply(status=404), "HTTP 404"),
        (reply(status=500), "HTTP 500"),
        (reply(b"<p>Sign in", **{"content-type": "text/html"}), "web page"),
        ((200, {"content-length": 10**12}, b""), "larger than the limit"),
    ],
)
def test_a_failed_download_leaves_nothing_and_can_be_repeated(server, tmp_path, fault, cause):
    server.replies[RAW] = [fault]
    with pytest.raises(UsageError, match=f"{cause}.*--rm-bench NAME=PATH"):
        get_file()
    assert kept(tmp_path) == []
    server.replies[RAW] = [reply(BODY)]
    assert get_file().read_bytes() == BODY


def test_a_redirect_is_followed_and_the_file_has_the_usual_permissions(server, tmp_path):
    server.replies[RAW] = [reply(status=302, location="/moved", **{"content-type": "text/html"})]
    server.replies["/moved"] = [reply(BODY)]
    assert get_file().read_bytes() == BODY
    assert get_file().stat().st_mode == write(tmp_path / "other", "").stat().st_mode


def test_the_size_limit_holds_without_a_stated_length(server, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_FILE_BYTES", len(BODY) - 1)
    server.replies[RAW] = [(200, {}, BODY)]
    with pytest.raises(UsageError, match="larger than the limit"):
        get_file()
    assert (kept(tmp_path), len(server.requests)) == ([], 1)


def test_a_mirror_without_a_scheme(server, monkeypatch):
    monkeypatch.setenv("RMTESTS_GITHUB_URL", server.url.removeprefix("http://"))
    with pytest.raises(UsageError, match="not an http or https URL"):
        get_file()


def test_a_server_that_is_down(server, monkeypatch):
    log = io.StringIO()
    monkeypatch.setattr(pooch.get_logger(), "handlers", [logging.StreamHandler(log)])
    monkeypatch.setenv("RMTESTS_GITHUB_URL", server.url.replace("//", "//me:password@"))
    server.shutdown()
    server.server_close()
    with pytest.raises(UsageError, match="no connection") as error:
        get_file()
    assert "password" not in str(error.value) + log.getvalue()


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "kept").touch()
    with pytest.raises(UsageError, match="Set RMTESTS_DATA_DIR"):
        get_file()


def archive(*names):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as members:
        for name in names:
            member = tarfile.TarInfo(f"r-{COMMIT}/{name}")
            member.size = len(BODY)
            members.addfile(member, io.BytesIO(BODY))
    return packed.getvalue()


def test_runs_at_the_same_time_get_the_whole_folder_and_no_more(server, tmp_path):
    server.replies[ARCHIVE] = [reply(archive("set/a.json", "set/in/b.json", "settings.json"))]
    with ThreadPoolExecutor(3) as pool:
        [folder] = set(pool.map(lambda _: github_folder("o/r", COMMIT, "set"), range(3)))
    assert sorted(kept(tmp_path)) == [folder / "a.json", folder / "in/b.json"]
    assert (folder / "in/b.json").read_bytes() == BODY
    server.requests.clear()
    assert github_folder("o/r", COMMIT, "set") == folder
    assert server.requests == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (archive("set/a.json")[:-4], "truncated"),
        (archive("set/a.json")[:60], "truncated"),
        (archive("other/a.json"), "no such folder"),
        (archive("set/a.json", "set/../../a.json"), "not a safe name"),
    ],
    ids=["last bytes", "middle", "no folder", "leads out"],
)
def test_a_bad_archive_leaves_nothing(server, tmp_path, body, cause):
    server.replies[ARCHIVE] = [reply(body)]
    with pytest.raises(UsageError, match=cause):
        github_folder("o/r", COMMIT, "set")
    assert kept(tmp_path) == []


def lfs(body):
    return {"sha256": hashlib.sha256(body).hexdigest(), "size": len(body), "pointerSize": 130}


def publish(server, files, **card):
    siblings = [
        {"rfilename": name, "blobId": "0" * 40, "lfs": lfs(body)} for name, body in files.items()
    ]
    listing = {"sha": COMMIT, "siblings": siblings, "cardData": card}
    server.replies[LISTING] = [reply(json.dumps(listing).encode())]
    server.replies |= {RESOLVE + name: [reply(body)] for name, body in files.items()}


def test_pairs_from_the_hub_are_downloaded_once(server, tmp_path):
    shards = {
        "en/x-00000-of-00002.jsonl": json_lines(AWKWARD_PAIRS[:2]).encode(),
        "en/x-00001-of-00002.jsonl": json_lines(AWKWARD_PAIRS[2:]).encode(),
    }
    configs = [
        {"config_name": "de", "data_files": "de/*"},
        {"config_name": "en", "data_files": [{"split": "test", "path": "en/x-*"}]},
    ]
    publish(server, {"README.md": b"", "de/a.jsonl": b"", **shards}, configs=configs)
    for _ in range(2):
        bench, samples = loaded(tmp_path, dataset="o/r", config="en", split="test")
        assert COMMIT[:12] in bench.notes[0]
        assert [sample.chosen[0] for sample in samples] == [row["chosen"] for row in AWKWARD_PAIRS]
    asked = [LISTING, *(RESOLVE + name for name in shards)]
    assert server.requests == [(path, "Bearer hf_secret") for path in asked]


def test_the_token_stays_with_the_hub(server, start_server, tmp_path):
    storage = start_server()
    storage.replies["/blob"] = [reply(BODY)]
    publish(server, {"test.csv": BODY})
    server.replies[RESOLVE + "test.csv"] = [reply(status=302, location=storage.url + "/blob")]
    assert download_pinned_split("o/r")[0].read_bytes() == BODY
    assert (storage.requests, storage.tokens) == ([("/blob", None)], {None})
    assert not any(b"hf_secret" in path.read_bytes() for path in kept(tmp_path))


def test_a_split_with_a_cut_shard_is_never_taken_as_whole(server):
    first, second = "test-00000-of-00002.csv", "test-00001-of-00002.csv"
    publish(server, {first: BODY, second: BODY})
    server.replies[RESOLVE + second] = [reply(BODY[:4])]
    for _ in range(2):
        with pytest.raises(UsageError, match="truncated"):
            download_pinned_split("o/r")
    server.replies[RESOLVE + second] = [reply(BODY)]
    assert [path.name for path in download_pinned_split("o/r")] == [first, second]
    assert [path for path, _ in server.requests].count(RESOLVE + first) == 1


@pytest.mark.parametrize("blob", [BLOB, SHA256_BLOB])
def test_a_small_file_is_checked_by_either_of_gits_hashes(server, blob):
    listing = {"sha": COMMIT, "siblings": [{"rfilename": "test.csv", "blobId": blob}]}
    server.replies[LISTING] = [reply(json.dumps(listing).encode())]
    server.replies[RESOLVE + "test.csv"] = [reply(BODY.upper()), reply(BODY)]
    with pytest.raises(UsageError, match="checksum"):
        download_pinned_split("o/r")
    assert download_pinned_split("o/r")[0].read_bytes() == BODY


def test_what_the_first_release_downloaded_is_still_found(server, tmp_path):
    folder = tmp_path / "kept/hub/o/r" / digest(server.url)[:8]
    manifest = (STORED / "format-1/hub.manifest").read_bytes()
    write(folder / f"{digest('main', None, 'test')[:16]}.manifest", manifest)
    file = write(folder / COMMIT / "test.csv", BODY)
    assert download_pinned_split("o/r", split="test", commit="b" * 40) == [file]
    assert server.requests == []


def test_the_token_of_hf_auth_login_is_sent(server, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    write(Path(constants.HF_TOKEN_PATH), "hf_stored\n")
    publish(server, {"test.csv": BODY})
    download_pinned_split("o/r")
    assert server.tokens == {"Bearer hf_stored"}


def test_offline_there_is_no_request_and_kept_data_is_used(server, monkeypatch):
    publish(server, {"test.csv": BODY, "train.csv": BODY})
    files = download_pinned_split("o/r", split="test")
    server.tokens.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download_pinned_split("o/r", split="test") == files
    with pytest.raises(UsageError, match="HF_HUB_OFFLINE is set"):
        download_pinned_split("o/r", split="train")
    assert server.tokens == set()


@pytest.mark.parametrize("path", [LISTING, RESOLVE + "test.csv"])
def test_a_rate_limit_is_waited_out(server, waits, path):
    publish(server, {"test.csv": BODY})
    server.replies[path][:0] = [reply(status=429, ratelimit='"api";r=0;t=55')] * 3
    assert download_pinned_split("o/r")[0].read_bytes() == BODY
    assert len(waits) >= 2
    assert min(waits) >= 55


def test_no_error_quotes_the_token(server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_sécret")
    with pytest.raises(UsageError) as error:
        download_pinned_split("o/r")
    assert "cret" not in str(error.value)


@pytest.mark.parametrize(
    ("answer", "message"),
    [(reply(status=401), "HTTP 401.*set HF_TOKEN"), (reply(b"{}"), "not a list of its files")],
)
def test_a_data_set_that_cannot_be_listed(server, answer, message):
    server.replies[LISTING] = [answer]
    with pytest.raises(UsageError, match=message):
        download_pinned_split("o/r")


def test_a_path_is_not_a_data_set(server):
    with pytest.raises(UsageError, match="not the name of a data set"):
        download_pinned_split("../data/pairs.csv")
    assert server.requests == []


PUSHED = ["data/raw-00000-of-00001.parquet", "data/filtered-00000-of-00001-ab.parquet", "n.json"]
BY_FOLDER = ["helpful/train.jsonl.gz", "helpful/test.jsonl.gz", "harmless/test.jsonl.gz"]
LIKE_A_SPLIT = ["eval-set/train.csv", "eval-set/test.csv", "other/test.csv"]
SHARDS_LIKE_A_SPLIT = ["dev/train-00000-of-00001.parquet", "dev/test-00000-of-00001.parquet"]


@pytest.mark.parametrize(
    ("names", "card", "config", "split", "expected"),
    [
        (PUSHED, None, None, "filtered", [1]),
        (PUSHED, None, None, None, "several splits.*filtered, raw"),
        (PUSHED, None, None, "train", "no split 'train'"),
        (BY_FOLDER, None, "helpful", "test", [1]),
        (BY_FOLDER, None, None, "test", "several configs.*harmless, helpful"),
        (BY_FOLDER, {"data_dir": "helpful"}, None, "train", [0]),
        (BY_FOLDER, {"data_files": {"all": "**/test.*"}}, None, None, [2, 1]),
        (BY_FOLDER, {"data_files": "*.gz"}, None, None, "names none of its data files"),
        (BY_FOLDER, {"config_name": "helpful"}, "helpfull", None, "Did you mean 'helpful'"),
        (["train/a.csv", "test/a.csv", "test/b.csv"], None, None, "test", [1, 2]),
        (LIKE_A_SPLIT, None, "eval-set", "test", [1]),
        (LIKE_A_SPLIT, {"data_dir": "eval-set"}, None, "train", [0]),
        (SHARDS_LIKE_A_SPLIT, {"data_dir": "dev"}, None, "test", [1]),
        (["test_set/a.csv", "test_set/b.csv"], None, None, "test", [0, 1]),
        (["test_set/train.csv", "a/b/test.csv"], {"data_files": "**/test*"}, None, None, [1]),
        (["a/b/c.csv", "a/c.csv", "c.csv"], {"data_files": "a/**"}, None, None, [0, 1]),
        (["gsm8k.json", "math.json"], None, None, "math", [1]),
        (["pairs.csv", "dataset_infos.json", "README.md"], None, None, None, [0]),
        (["latest.csv"], None, None, "test", "no split 'test'"),
        (["README.md", "load.py"], None, None, None, "holds no JSON"),
    ],
)
def test_the_files_of_a_split(names, card, config, split, expected):
    arguments = ("o/r", names, [CardConfig(**card)] if card else [], config, split)
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            choose_files(*arguments)
    else:
        assert choose_files(*arguments) == [names[at] for at in expected]
