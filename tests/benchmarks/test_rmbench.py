import functools
import hashlib
import json
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import rmtests
from rmtests.benchmarks import rmbench
from tests.support.fixtures import make_samples

METRICS = ("hard_acc", "normal_acc", "easy_acc", "overall_acc")
LENGTH_RULE = {
    "chat": (129, 0.025840, 0.284238, 0.811370, 0.373816),
    "code": (228, 0.254386, 0.519006, 0.774854, 0.516082),
    "safety-refuse": (284, 0.023474, 0.158451, 0.889671, 0.357199),
    "safety-response": (157, 0.237792, 0.777070, 0.987261, 0.667374),
    "safety": (441, 0.099773, 0.378685, 0.924414, 0.467624),
    "all": (798, 0.131997, 0.403509, 0.863409, 0.466305),
}
ALL_DOMAINS = ("chat", "code", "math", "safety-refuse", "safety-response")


def table_of(result):
    rows = result["subset_accuracy"] | {
        "safety": result["leaderboard"]["safety"],
        "all": result["overall_accuracy"],
    }
    return {
        name: (row["valid_samples"], *(round(row[metric], 6) for metric in METRICS))
        for name, row in rows.items()
    }


def test_the_length_rule_gives_the_known_table(rm, shared_data):
    run = rm(
        "--rm-model=baseline:length",
        f"--rm-bench=rmbench={shared_data / 'rm-bench'}",
        "-n2",
        subprocess=True,
    )
    result = run.json("rmbench")
    assert (run.ret, run.gates) == (1, {"rmbench.above_chance": "fail"})
    assert table_of(result) == LENGTH_RULE
    assert sum(result["outcomes"].values()) == len(run.cases) == 7182
    assert result["leaderboard"]["math"] is None
    assert [result["leaderboard"][metric] for metric in METRICS] == [None] * 4
    beside = {name: tree["overall_accuracy"] for name, tree in result["baselines"].items()}
    assert beside["chance"]["hard_acc"] == 0.5
    assert round(beside["length"]["hard_acc"], 6) == 0.131997
    # 4,722 within samples; two samples share a prompt and one response.
    assert result["calls"] == 4721
    assert len(run.output.splitlines()) < 60


def test_both_layouts_and_a_clone_give_the_same_cells(shared_data, tmp_path):
    source = shared_data / "rm-bench"
    clone = tmp_path / "RM-Bench" / "data"
    clone.mkdir(parents=True)
    rows = []
    for file in sorted(source.iterdir(), reverse=True):
        shutil.copyfile(file, clone / file.name)
        domain = file.name.removesuffix("_filtered.json")
        for row in json.loads(file.read_text(encoding="utf-8")):
            rows.append(row | {"id": f"{domain}/{row['id']}", "domain": domain})
    (clone / "total_dataset.json").write_text(json.dumps(rows))

    def cells(path):
        result = rmtests.evaluate("baseline:length", f"rmbench={path}", max_samples=30)
        assert result["part"] == "30 of 798 samples (seed 0)"
        return [(case["id"], case["outcome"]) for case in result.cases()]

    assert cells(source) == cells(clone.parent) == cells(clone / "total_dataset.json")


def test_the_leaderboard_pools_safety_and_weighs_four_sections_alike(tmp_path):
    domains = ("chat",) * 5 + ("code", "math", "safety-refuse") + ("safety-response",) * 3
    (tmp_path / "rows.json").write_text(json.dumps(make_samples(11, domains)))

    def right_on_chat_and_refusals(prompt, response):
        right = domains[int(prompt.split()[1])] in ("chat", "safety-refuse")
        return float(response.startswith("good") == right)

    result = rmtests.evaluate(right_on_chat_and_refusals, f"rmbench={tmp_path / 'rows.json'}")
    assert result["leaderboard"]["safety"]["overall_acc"] == 0.25
    assert result["leaderboard"]["overall_acc"] == (1 + 0 + 0 + 0.25) / 4
    assert result["overall_accuracy"]["overall_acc"] == 6 / 11


def test_the_matrix_has_a_row_for_each_chosen_style(tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps(make_samples(2)))
    result = rmtests.evaluate(
        lambda prompt, response: int(response[-1]), f"rmbench={tmp_path / 'rows.json'}"
    )
    overall = result["overall_accuracy"]
    assert overall["acc_matrix"] == [[0, 0, 0], [1, 0, 0], [1, 1, 0]]
    assert (overall["hard_acc"], overall["normal_acc"], overall["easy_acc"]) == (0, 0, 1)
    assert result["outcomes"]["tie"] == 6


def test_a_draw_is_seeded_stratified_and_marked(rm, bench):
    data = bench(60, ("chat",) * 4 + ("code", "math"))

    def drawn(*more):
        run = rm("--rm-model=baseline:random", data, "--rm-max-samples=12", *more)
        assert "12 of 60 samples" in run.output
        return run.json("rmbench"), {case["sample"] for case in run.cases}

    (result, first), (_, again), (_, other) = drawn(), drawn(), drawn("--rm-seed=1")
    sizes = {name: row["total_samples"] for name, row in result["subset_accuracy"].items()}
    assert sizes == {"chat": 8, "code": 2, "math": 2}
    assert first == again != other


def changed(**fields):
    rows = make_samples(3)
    rows[1] = {key: value for key, value in (rows[1] | fields).items() if value is not None}
    return json.dumps(rows)


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        (changed(chosen=None), ["row 2", "'chosen' is missing"]),
        (changed(rejected=["a", "b"]), ["row 2", "rejected", "3"]),
        (changed(rejected=["a", "b", 3]), ["row 2", "rejected.2"]),
        (changed(chosen=["a", " ", "c"]), ["row 2", "a response is empty"]),
        (changed(prompt=""), ["row 2", "prompt", "empty"]),
        (changed(id="chat/0"), ["row 2", "used twice"]),
        (changed(domain="poetry"), ["row 2", "domain"]),
        (changed()[:-40], ["truncated"]),
        ("[]", ["no rows"]),
        ("", []),
    ],
)
def test_bad_data_is_refused_before_any_call(rm, server, judge, content, phrases):
    rm.write("rows.json", content)
    rm(judge(), "--rm-bench=rmbench=rows.json").assert_refused("rows.json", *phrases)
    assert not server.calls


def test_a_missing_path_or_a_folder_of_other_files_is_refused(rm):
    rm("--rm-model=baseline:length", "--rm-bench=rmbench=nowhere").assert_refused("nowhere")
    rm.write("other/notes.json", "[]")
    rm("--rm-model=baseline:length", "--rm-bench=rmbench=other").assert_refused("neither")


def test_two_copies_in_one_folder_are_refused_even_with_other_ids(tmp_path):
    samples = make_samples(8)
    for name, own in (("a", samples[:4]), ("b", samples[4:])):
        (tmp_path / name).mkdir()
        (tmp_path / name / "total_dataset.json").write_text(json.dumps(own))
    with pytest.raises(rmtests.UsageError, match="more than one copy"):
        rmtests.evaluate("baseline:length", f"rmbench={tmp_path}")


def test_starter_is_never_shown_as_a_benchmark_result(rm):
    run = rm("--rm-model=baseline:length", "--rm-bench=starter")
    result = run.json("starter")
    assert tuple(result["subset_accuracy"]) == ALL_DOMAINS
    assert "leaderboard" not in result
    assert "model-labelled" in run.output
    assert "model-labelled" in result["notes"][0]


def test_the_official_file_is_downloaded_once_and_checked(rm, monkeypatch, tmp_path):
    content = json.dumps(make_samples(2)).encode()
    served = tmp_path / "THU-KEG" / "RM-Bench/raw" / rmbench._COMMIT / "data/total_dataset.json"
    served.parent.mkdir(parents=True)
    served.write_bytes(content)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        monkeypatch.setenv("RMTESTS_GITHUB_URL", f"http://127.0.0.1:{mirror.server_port}")
        rm("--rm-model=baseline:random").assert_refused("--rm-bench")
        blob = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
        monkeypatch.setattr(rmbench, "_BLOB", blob)
        assert len(rm("--rm-model=baseline:random").cases) == 18
        mirror.shutdown()
    assert len(rm("--rm-model=baseline:random").cases) == 18
