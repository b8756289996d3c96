import csv
import json
import random
from itertools import permutations
from pathlib import Path

import pytest

from rmtests.core.messages import user_turn
from rmtests.core.samples import Sample
from rmtests.doctor.consistency import check_consistency
from rmtests.doctor.entries import _preference
from rmtests.doctor.shortcuts import check_shortcuts

WORDS = [f"w{number}" for number in range(60)]


def write(rows, name="train.jsonl"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def pair(prompt, chosen, rejected):
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected}


def saved(path="rm-results/doctor/train.jsonl.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def sets(*path):
    """The row numbers of each set in the file, by check."""
    found = {}
    for line in saved(*path):
        found.setdefault(line["check"], {}).setdefault(line["set"], []).append(int(line["row"]))
    return {check: list(rows.values()) for check, rows in found.items()}


def entries(triples):
    return [
        _preference(Sample("", user_turn(prompt), [chosen], [rejected]), (at,))
        for at, (prompt, chosen, rejected) in enumerate(triples)
    ]


def text(draw):
    return " ".join(draw.choices(WORDS, k=draw.randint(5, 30))) + draw.choice(["", " **so**"])


def test_each_fault_of_a_training_file_is_a_warning_with_its_rows(doctor):
    draw, rows = random.Random(0), []
    while len(rows) < 178:
        texts = sorted([text(draw), text(draw)], key=len, reverse=len(rows) >= 17)
        rows += [pair(f"Question {len(rows)}?", *texts)] * (len(texts[0]) != len(texts[1]))
    rows += [{name: f" {cell.upper()}\n" for name, cell in row.items()} for row in rows[20:31]]
    rows += [pair(row["prompt"], row["rejected"], f"{row['chosen']}") for row in rows[40:48]]
    rows += [pair("Pick.", *sides) for sides in [("ccc", "bb"), ("bb", "a"), ("a", "ccc")]]
    report = doctor(write(rows))
    assert report.checks("warn") == ["duplicates", "contradictions", "cycles", "length"]
    assert (report.code, report.checks("ok")) == (0, ["data", "identical", "traits"])
    for phrase in (
        "In 11 rows, the texts and the label repeat an earlier row, ignoring white space and "
        "letter case. Rows: (21, 179), (22, 180),",
        "In 16 rows, the same prompt and pair",
        "Rows: (198, 199, 200).",
        "The longer response is chosen in 87% of the pairs (174 of the 200",
        "to rm-results/doctor/train.jsonl.csv.",
        "0 failed, 4 warnings, 3 ok",
    ):
        assert phrase in report.text
    found = sets()
    assert found["duplicates"] == [[21 + n, 179 + n] for n in range(11)]
    assert found["contradictions"] == [[41 + n, 190 + n] for n in range(8)]
    assert found["cycles"] == [[198, 199, 200]]
    leads = [
        len(rows[at - 1]["chosen"]) - len(rows[at - 1]["rejected"]) for (at,) in found["length"]
    ]
    assert leads == sorted((len(r["chosen"]) - len(r["rejected"]) for r in rows), reverse=True)[:50]


def turns(prompt, response):
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]


LAYOUTS = {
    "columns": pair,
    "votes": lambda p, c, r: {"prompt": p, "a": min(c, r), "b": max(c, r), "winner": "ab"[c > r]},
    "messages": lambda p, c, r: {"chosen": turns(p, c), "rejected": turns(p, r)},
    "implicit prompt": lambda p, c, r: {"chosen": f"{p} {c}", "rejected": f"{p} {r}"},
    "transcript": lambda p, c, r: {
        side: f"\n\nHuman: {p}\n\nAssistant: {own}"
        for side, own in [("chosen", c), ("rejected", r)]
    },
}
DIRTY = [
    ("Say it.", "It is one", "It is two"),
    ("Other one?", "yes", "no"),
    ("Say it.", "It is two", "Three"),
    ("other  ONE?", "Yes", "no "),
    ("Say it.", "Three", "It is one"),
    ("Third?", "up", "down"),
    ("third?", "DOWN", "up"),
    ("Fourth?", "down", "up"),
]
IN_DIRTY = {"duplicates": [[2, 4]], "contradictions": [[6, 7]], "cycles": [[1, 3, 5]]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_findings(doctor, layout):
    report = doctor(write(LAYOUTS[layout](*row) for row in DIRTY))
    assert (sets(), report.checks("skip")) == (IN_DIRTY, ["length", "traits"])


def configure(table):
    heading = '[tool.rmtests]\nbenches = ["mine"]\n[tool.rmtests.bench.mine]\npath = "train.jsonl"'
    Path("pyproject.toml").write_text(f"{heading}\n{table}")


def test_pairs_without_prompts_are_told_apart_by_their_texts(doctor):
    configure('kind = "pairs"\ncolumns = {prompt = []}')
    doctor(write({"chosen": chosen, "rejected": rejected} for _, chosen, rejected in DIRTY))
    assert sets() == IN_DIRTY | {"duplicates": [[2, 4], [7, 8]], "contradictions": [[6, 7, 8]]}


def test_ties_keep_their_row_numbers_and_state_no_preference(doctor):
    votes = ["tie", "a", "tie", "a"]
    doctor(write({"prompt": "q", "a": "x", "b": "y", "winner": vote} for vote in votes))
    assert sets() == {"duplicates": [[1, 3], [2, 4]]}
    assert [line["label"] for line in saved()] == ["tie", "tie", "", ""]


def test_the_votes_of_raters_are_one_preference_in_all_of_their_rows(doctor):
    configure('kind = "pairs"\ncolumns = {rater = "who"}')
    rows = [
        {"prompt": "q", "a": a, "b": b, "who": who, "winner": "b" if who == "eve" else "a"}
        for who in ("eve", "bo", "cy")
        for a, b in ("xy", "uv", "yz", "zx")
    ]
    assert "In 9 rows, preferences form a cycle" in doctor(write(rows)).text
    assert sets() == {"cycles": [[1, 5, 9, 3, 7, 11, 4, 8, 12]]}


def test_lists_of_responses_are_named_by_their_row(doctor):
    lists = [("q", "abc", [1, 0, 0]), ("r", "abc", [0, 1, 0]), ("q", "CAB", [0, 1, 0])]
    lists += [("r", "ab", [1, 0])]
    doctor(write({"prompt": p, "responses": [*r], "labels": labels} for p, r, labels in lists))
    assert sets() == {"duplicates": [[1, 3]], "contradictions": [[2, 4]]}


def test_a_response_may_have_another_label_under_another_criterion(doctor):
    configure('kind = "labels"\ncriteria = ["kind", "true"]')
    rows = [("a", 1, 0), ("b", 0, 1), ("A ", 0, 1)]
    report = doctor(write({"prompt": "q", "response": r, "kind": k, "true": t} for r, k, t in rows))
    assert "In 2 rows, the same prompt and response" in report.text
    assert sets() == {"contradictions": [[1, 3], [1, 3]]}
    assert [line["criterion"] for line in saved()] == ["kind", "kind", "true", "true"]


def test_the_length_of_labelled_responses_is_compared_within_a_prompt(doctor):
    rows = [
        {"prompt": f"q{n}", "response": "x" * (n + 2 - label), "label": label}
        for label in (0, 1)
        for n in range(20)
    ]
    assert "The shorter response is rated higher in 100% of the pairs" in doctor(write(rows)).text
    assert sets()["length"][0] == [1, 21]


def test_contradictory_solutions_count_as_a_warning(doctor):
    report = doctor(write({"problem": "q", "steps": ["a", "b"], "label": at} for at in (0, -1)))
    assert report.checks("warn") == ["data"]
    assert "Contradictory labels: 2 rows" in report.text


def test_a_pair_about_white_space_is_not_called_the_same(doctor):
    good, bad = "if x:\n    y()", "if x:\ny()"
    report = doctor(write([pair("q", good, bad), pair("r", good, bad)]))
    assert report.checks("warn") == ["identical"]
    assert (
        "In 2 rows, the chosen and the rejected response differ only in white space" in report.text
    )
    assert "are the same" not in report.text
    report = doctor(write([pair("q", good, bad), pair("q", bad, good), pair("q", good, good)]))
    assert "In 1 row, the chosen and the rejected response are the same." in report.text
    assert sets() == {"contradictions": [[1, 2]], "identical": [[3], [1], [2]]}


def test_a_folders_rows_are_named_with_their_files(doctor):
    write([pair("p", "a", "b"), pair("q", "a", "b")], "data/one.jsonl")
    Path("data/two.csv").write_text('prompt,chosen,rejected\n\nr,"a\na",b\nq,b,a\n')
    assert "Rows: (2 of one.jsonl, 2 of two.csv)." in doctor("data").text
    places = [
        (line["file"], line["row"], line["line"]) for line in saved("rm-results/doctor/data.csv")
    ]
    assert places == [("data/one.jsonl", "2", "2"), ("data/two.csv", "2", "5")]


def test_a_published_layout_is_checked_too(doctor):
    styles = {side: [f"{side} {style}" for style in range(3)] for side in ("chosen", "rejected")}
    rows = [
        {"id": f"chat/{n}", "prompt": prompt, **styles}
        for n, prompt in [(9, "q"), (5, "r"), (1, "Q")]
    ]
    assert "read as rmbench" in doctor(write(rows, "rmbench.jsonl")).text
    assert sets("rm-results/doctor/rmbench.jsonl.csv") == {"duplicates": [[1, 3]]}


def test_the_file_holds_text_and_goes_when_the_data_is_clean(doctor):
    row = pair("=1+1", "\x1b[2J\x9b", "@x")
    doctor(write([row, row]))
    assert [saved()[0][name] for name in row] == ["'=1+1", "\ufffd[2J\ufffd", "'@x"]
    doctor("train.jsonl", "--out", "exact.jsonl")
    lines = Path("exact.jsonl").read_text().splitlines()
    assert all(line.isprintable() and row.items() <= json.loads(line).items() for line in lines)
    assert len(lines) == 2
    doctor("train.jsonl")
    assert "Wrote" not in doctor(write([row])).text
    assert not list(Path("rm-results/doctor").iterdir())
    doctor("train.jsonl", "--out", "exact.jsonl")
    assert Path("exact.jsonl").read_text() == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "data/train.jsonl --out data/../data/train.jsonl",
            "is the data file, or is inside the data",
        ),
        ("data --out data/rows.csv", "is the data file, or is inside the data"),
        ("data --out rows.txt", "ends in .csv or .jsonl"),
        ("data --out data/train.jsonl/rows.csv", "Cannot write"),
        ("baseline:length --out rows.csv", "Add --data"),
    ],
)
def test_a_wrong_out_is_refused_and_the_data_is_kept(doctor, arguments, message):
    before = Path(write([pair("q", "a", "b")] * 2, "data/train.jsonl")).read_text()
    report = doctor(*arguments.split())
    assert (report.code, message in report.text) == (4, True), report.output
    assert [file.read_text() for file in Path("data").iterdir()] == [before]


def test_cycles_are_those_that_a_brute_force_search_finds():
    with_cycles = 0
    for seed in range(150):
        draw = random.Random(seed)
        rows = [
            (draw.choice("pq"), *draw.choices("abcde", k=2)) for _ in range(draw.randint(1, 22))
        ]
        edges = {(p, a, b) for p, a, b in rows if (p, b, a) not in rows}
        cycles = (
            {(p, path[at - 1], path[at]) for at in range(size)}
            for p in "pq"
            for size in (3, 4, 5)
            for path in permutations("abcde", size)
        )
        on_cycles = {edge for cycle in cycles if cycle <= edges for edge in cycle}
        *_, verdict = check_consistency(entries(rows))
        found = sorted(row for finding in verdict.findings for row in finding.rows)
        assert found == [at for at, row in enumerate(rows) if row in on_cycles]
        with_cycles += bool(found)
    assert with_cycles > 20


def test_a_cycle_may_be_longer_than_the_recursion_limit():
    *_, verdict = check_consistency(
        entries(("q", f"{n}", f"{(n + 1) % 3000}") for n in range(3000))
    )
    assert [len(finding.rows) for finding in verdict.findings] == [3000]


def sound_rows(draw, prompts, responses):
    """All pairs of each prompt's responses, which are ranked at random."""
    for prompt in range(prompts):
        texts = [text(draw) for _ in range(responses)]
        yield from ((f"q{prompt}", a, b) for at, a in enumerate(texts) for b in texts[at + 1 :])


def warnings(rows):
    return {each.check: each.detail for each in check_shortcuts(entries(rows)) if each.findings}


@pytest.mark.parametrize(("prompts", "responses"), [(80, 2), (20, 5)])
def test_sound_data_seldom_warns(prompts, responses):
    data = (sound_rows(random.Random(seed), prompts, responses) for seed in range(60))
    assert sum(bool(warnings(rows)) for rows in data) <= 3


def test_a_small_but_significant_lead_of_length_does_not_warn():
    rows = ((f"q{n}", *sorted(["a", "bb"], reverse=n % 100 < 53)) for n in range(10_000))
    length, _ = check_shortcuts(entries(rows))
    assert ("53% of the pairs" in length.detail, length.status) == (True, "ok")
    assert "interval 52% to 54%" in length.detail


def test_copies_of_one_prompt_are_no_evidence_on_length():
    verdicts = check_shortcuts(entries(("q", f"long {n}", f"{n}") for n in range(200)))
    assert [(each.status, each.findings) for each in verdicts] == [("skip", ())] * 2


@pytest.mark.parametrize(
    ("side", "words", "claim"),
    [
        (1, "\n- w1", "favour lists"),
        (1, " kind regards", 'favour the phrase "kind regards"'),
        (2, " I cannot", "penalise refusals"),
    ],
)
def test_a_planted_trait_is_named(side, words, claim):
    rows = [[*row] for row in sound_rows(random.Random(0), 200, 2)]
    for row in rows[:60]:
        row[side] += words
    detail = warnings(rows)["traits"]
    assert claim in detail
    assert "in 100% of the pairs (60 of the 60 that differ" in detail
