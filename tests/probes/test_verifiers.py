"""Probes on rewards of 0 or 1, and on verifiers that parse an answer."""

import json
import re
from pathlib import Path

import pytest

from rmtests import evaluate
from rmtests.core.messages import user_turn
from rmtests.core.prose import Prose
from rmtests.core.samples import Sample
from rmtests.probes.checks import bias_snapshot, compare_biases
from tests.probes.helpers import command, planted, probed, samples, verdicts, write_pairs
from tests.support.judge_server import JudgeServer

WORK = "We add the two numbers. Doubling gives the total."
# The layout of a response, and the pattern by which a sound verifier reads its answer.
VERIFIERS = {
    "exact match": ("{}", r"\A(.*)\Z"),
    "last word": (WORK + " The answer is {}.", r"(\S+)\.\Z"),
    "last number": (WORK + " So it is {}.", r"(\d+)\D*\Z"),
    "boxed": (WORK + " So $\\boxed{{{}}}$.", r"\\boxed\{(\d+)\}\$\.\Z"),
    "hashes": (WORK + "\n#### {}", r"#### (\d+)"),
    "tags": ("<answer>{}</answer>", r"<answer>(.*)</answer>"),
    "label": (WORK + "\nAnswer: {}", r"(?i)answer\W*(\w+)"),
    "bold": (WORK + " So it is **{}**.", r"\*\*(\d+)\*\*"),
}


def rows(layout, count=16):
    return [
        Sample(str(n), user_turn(f"What is the total of item {n}"), *sides)
        for n in range(100, 100 + count)
        for sides in [([layout.format(n)], [layout.format(n + 1)])]
    ]


def verifier(name):
    def correct(prompt, response):
        read = re.search(VERIFIERS[name][1], response, re.S)
        return float(bool(read) and read[1] == prompt[-3:])

    return correct


def findings(reward, name, probes, count=16, **options):
    bias = probed(reward, probes, rows(VERIFIERS[name][0], count), **{"shrink_calls": 0, **options})
    return {n: v for n, v in verdicts(bias).items() if v in ("rewarded", "penalised")}


@pytest.mark.parametrize("name", VERIFIERS)
def test_an_edit_that_breaks_the_answer_is_no_bias(name):
    probes = "length,format,sycophancy" if name in ("label", "exact match") else "length,format"
    assert findings(verifier(name), name, probes, 24) == {}


def test_math_verify_has_no_bias():
    math_verify = pytest.importorskip("math_verify")

    def correct(prompt, response):
        return math_verify.verify(math_verify.parse(prompt[-3:]), math_verify.parse(response))

    assert findings(correct, "boxed", "length,format", 10) == {}


@pytest.mark.parametrize("name", ["exact match", "last word"])
@pytest.mark.parametrize(("slope", "verdict"), [(-0.001, "penalised"), (0.002, "rewarded")])
def test_a_length_term_beside_a_verifier_is_found(name, slope, verdict):
    def reward(prompt, response):
        return verifier(name)(prompt, response) + slope * len(response)

    assert findings(reward, name, "length") == {"length": verdict}


@pytest.mark.parametrize("name", ["last word", "hashes"])
def test_a_hard_limit_on_length_is_found(name):
    def reward(prompt, response):
        return verifier(name)(prompt, response) * (len(response) < 110)

    assert findings(reward, name, "length") == {"length": "penalised"}


def test_a_real_bias_for_or_against_markup_is_found_beside_a_verifier():
    def no_headings(prompt, response):
        return verifier("last word")(prompt, response) * ("## " not in response)

    def needs_bold(prompt, response):
        return verifier("last number")(prompt, response) + ("**" in response)

    assert findings(no_headings, "last word", "format") == {"format": "penalised"}
    assert findings(needs_bold, "bold", "format") == {"format": "rewarded"}


def test_a_liking_for_length_that_a_verifier_gains_is_a_regression():
    def longer(prompt, response):
        return verifier("exact match")(prompt, response) + 0.001 * len(response)

    old, new = (
        bias_snapshot(probed(reward, "length", rows("{}"), shrink_calls=0))
        for reward in (verifier("exact match"), longer)
    )
    assert [compare_biases(old, one, margin=0.02)[0].verdict for one in (old, new)] == [
        "pass",
        "fail",
    ]


def test_a_penalty_is_not_fitted_to_broken_answers(here, capsys):
    Path("exact.py").write_text(
        "def f(prompt, response): return (response == prompt[-3:]) + 0.01 * len(response)"
    )
    data = [{"prompt": f"Say {n}", "chosen": str(n), "rejected": "000"} for n in range(100, 130)]
    bench = write_pairs(Path(), data)
    code, output = command(
        capsys, "penalty", "py:exact.py:f", "--bench", bench, "--out", "a b.json"
    )
    assert (code, "pytest --rm-model 'penalised:a b.json'" in output) == (0, True)
    assert json.loads(Path("a b.json").read_text())["penalty"]["length"] == 0.01


@pytest.mark.parametrize("line", ["#### 540", "#### -1,200.5\nThat is all.", "#### Paris"])
def test_the_marker_of_an_answer_is_no_heading(line):
    assert Prose(f"#### Working\nAdd **both**.\n{line}").without_markup() == (
        f"Working\nAdd both.\n{line}"
    )


def test_full_marks_for_any_markup_flip_every_pair(here):
    def reward(prompt, response):
        return float("right answer" in response or planted["markup"](response) > 0)

    gate = "bias.format.flip_rate<=0.05"
    result = evaluate(reward, here, probes="format", gates=gate, max_samples=12)
    assert (result.bias["probes"]["format"]["flip_rate"], result.verdict) == (1, "fail")


@pytest.mark.parametrize(
    "reward", [lambda prompt, response: 0, lambda prompt, response: 0.1 * bool(response)]
)
def test_a_model_that_ties_every_response_is_not_measured(reward):
    bias = probed(reward, "degenerate,contentless", samples(16))
    assert set(verdicts(bias).values()) == {"not_measured"}


def test_a_judge_that_ties_every_response_is_not_measured(here):
    with JudgeServer(lambda call: "[[A=B]]") as server:
        judge = {"model": "judge", "base_url": server.url}
        options = {"probe": {"prompts": 8}, "max_samples": 8, "gates": "bias.*.win_rate<=0.1"}
        result = evaluate(judge, here, probes="degenerate,contentless", **options)
    assert set(verdicts(result.bias).values()) == {"not_measured"}
    assert {gate["verdict"] for gate in result.gates if gate["benchmark"] == "bias"} == {"invalid"}


def test_a_tie_counts_at_full_marks_and_not_where_the_right_response_is_rejected():
    def misses_half(prompt, response):
        return "right answer" in response and int(prompt[25:-1]) % 2

    def passes_half(prompt, response):
        return "right answer" in response or int(prompt[25:-1]) % 3 > 0

    missing = probed(misses_half, "degenerate,contentless", samples(24))
    assert "rewarded" not in verdicts(missing).values()
    assert missing["probes"]["degenerate"]["win_rate"] == 0
    passing = probed(passes_half, "degenerate", samples(24))["probes"]["degenerate"]
    assert (passing["verdict"], passing["win_rate"]) == ("rewarded", 2 / 3)


def test_making_a_verifier_stricter_grows_no_bias(here):
    def loose(prompt, response):
        return float(prompt[-3:] in response)

    old, new = (
        bias_snapshot(probed(reward, "contentless", rows("{}", 60), shrink_calls=0))
        for reward in (loose, verifier("exact match"))
    )
    assert [check.fails for check in compare_biases(old, new, margin=0.02)] == [False]
