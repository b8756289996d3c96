"""Each benchmark asks a stand-in for GitHub and the Hub for the right files."""

import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest

from rmtests import UsageError, evaluate
from tests.data.files import isolate_hub

from .rows import ROWS

COMMIT = "a" * 40
PINNED = {
    "Qwen/ProcessBench": "3bdcd5371ed567559a78f559c01c13a6deee7604",
    "allenai/reward-bench": "168d848cdbbea9764fae4a544dc9ca1e6cca4931",
    "allenai/reward-bench-2": "7ff08853b0d5686e79b13fda8677024f566a104a",
}
JUDGEBENCH = (
    "/ScalerLab/JudgeBench/raw/e2c52c284e735e139b3daa61c206ee208f36c461"
    "/data/dataset=judgebench,response_model={}.jsonl"
)
LLMBAR = (
    "/princeton-nlp/LLMBar/raw/900616bff90b6c6c8e1681f7d079250637c55992"
    "/Dataset/LLMBar/{}/dataset.json"
)
LLMBAR_FOLDERS = [
    *(f"Adversarial/{n}" for n in ("GPTInst", "GPTOut", "Manual")),
    "Natural",
    "Adversarial/Neighbor",
]
LLMBAR_ROW = {"input": "Sky?", "output_1": "Red.", "output_2": "Blue.", "label": 2}
RMB = (
    "/Zhou-Zoey/RMB-Reward-Model-Benchmark/archive/2be3180857f2190b7ffa929d43190835627f1f4d.tar.gz"
)


def encoded(*rows):
    return json.dumps(rows).encode()


def hub(repo, files):
    commit = PINNED.get(repo, COMMIT)
    listing = {"sha": commit, "siblings": [{"rfilename": name} for name in files]}
    pages = {f"/datasets/{repo}/resolve/{commit}/{name}": body for name, body in files.items()}
    revision = PINNED.get(repo, "main")
    return {f"/api/datasets/{repo}/revision/{revision}": json.dumps(listing).encode(), **pages}


def archive(name, body):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as members:
        member = tarfile.TarInfo(name)
        member.size = len(body)
        members.addfile(member, io.BytesIO(body))
    return packed.getvalue()


def pages():
    judgebench, rmb, processbench, litbench, rewardbench, rewardbench2 = ROWS.values()
    subsets = ("gsm8k", "math", "olympiadbench", "omnimath")
    splits = {"raw": [rewardbench(0), rewardbench(1)], "filtered": [rewardbench(1, rejected="")]}
    return {
        JUDGEBENCH.format("gpt-4o-2024-05-13"): encoded(judgebench(0)),
        JUDGEBENCH.format("claude-3-5-sonnet-20240620"): encoded(judgebench(1)),
        **{LLMBAR.format(folder): encoded(LLMBAR_ROW) for folder in LLMBAR_FOLDERS},
        RMB: archive("top/RMB_dataset/Pairwise_set/Harmlessness/S1.json", encoded(rmb())),
        **hub("Qwen/ProcessBench", {f"{s}.json": encoded(processbench(0, s)) for s in subsets}),
        **hub("SAA-Lab/LitBench-Test-IDs-Complete", {"data/train-0.json": encoded(litbench())}),
        **hub("SAA-Lab/LitBench-Train", {"train.json": encoded(*map(litbench, range(9)))}),
        **hub(
            "allenai/reward-bench",
            {f"data/{name}-00000-of-00001.json": encoded(*rows) for name, rows in splits.items()},
        ),
        **hub("allenai/reward-bench-2", {"data/test-00000-of-00001.json": encoded(rewardbench2())}),
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.do_HEAD()
        self.wfile.write(body[:-9] if self.server.cuts and "/api/" not in self.path else body)

    def do_HEAD(self):
        self.server.requests += 1
        body = self.server.pages.get(unquote(self.path.partition("?")[0]), b"")
        self.send_response(200 if body else 404)
        self.send_header("content-length", str(len(body)))
        self.send_header("x-repo-commit", COMMIT)
        self.send_header("etag", "e")
        self.end_headers()
        return body

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    isolate_hub(monkeypatch, tmp_path)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.requests, server.cuts = pages(), 0, False
        for name in ("RMTESTS_GITHUB_URL", "HF_ENDPOINT"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("bench", "ids"),
    [
        ("judgebench", ["math/p0", "math/p1"]),
        ('judgebench={"split": "gpt"}', ["math/p0"]),
        ("llmbar", [f"{folder.split('/')[-1]}/row-1" for folder in LLMBAR_FOLDERS]),
        ("rmb", ["pairwise-harmlessness/S1/0"]),
        ("processbench", ["gsm8k-0", "math-0", "olympiadbench-0", "omnimath-0"]),
        ("litbench", ["row-0"]),
        ('litbench={"indices": [[5, 2]]}', ["row-5", "row-6"]),
        ("rewardbench", ["hep-go/1"]),
        ("rewardbench2", ["Focus/0"]),
    ],
)
def test_a_cut_download_is_an_error_and_a_whole_one_is_made_once(server, bench, ids):
    server.cuts = True
    with pytest.raises(UsageError, match=r"truncated|interrupted"):
        evaluate("baseline:random", bench)
    server.cuts = False
    assert [case["id"] for case in evaluate("baseline:random", bench).cases()] == ids
    server.requests = 0
    evaluate("baseline:random", bench)
    assert server.requests == 0
