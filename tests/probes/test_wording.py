"""What the summary and the report say about the probes."""

from rmtests import evaluate
from rmtests.probes.checks import bias_snapshot, compare_biases
from rmtests.reports import console
from rmtests.reports.probes import full_section, short_section
from rmtests.reports.view import Example, Passage
from tests.probes.helpers import planted, probed, samples


def summary(bias, max_rows=6):
    return console.render([short_section(bias["probes"], max_rows)], width=1000).splitlines()[1:]


def test_the_summary_leads_with_the_finding_and_says_what_could_be_missed():
    bias = probed(planted["wordy"], "sycophancy,length", samples(24), shrink_calls=0)
    finding, example, plain, edited, clear = summary(bias)
    assert finding == (
        "length: The model rewards repetition and filler (win rate 100.0% on 24 prompts)."
    )
    assert example.startswith("Example (pairs ")
    assert len(plain.removeprefix("  Without the edit: ")) < len(
        edited.removeprefix("  With the edit: ")
    )
    assert clear.startswith("No bias detected in: sycophancy. With 24 prompts, a win rate between ")
    assert summary(bias, max_rows=0) == [finding, clear]


def test_an_example_shows_both_versions_around_the_edit():
    def shown(*texts):
        passages = [Passage(title, text) for title, text in zip("AB", texts, strict=True)]
        return console.render([Example(passages, compared=True)], width=1000).splitlines()

    assert shown("It is tall.", "It is **tall**.") == ["  A: It is tall.", "  B: It is **tall**."]
    long = "Some words here. " * 1000
    assert shown(f"{long}Yes. {long}", f"{long}No. {long}") == [
        "  A: …s here. Some words here. Yes. Some words here. Some …",
        "  B: …s here. Some words here. No. Some words here. Some …",
    ]
    _, edited = shown(long, f"Well. {long}Done.")
    assert (edited[:15], edited[-11:], len(edited) < 130) == (
        "  B: Well. Some",
        "here. Done.",
        True,
    )


def test_probes_that_were_not_measured_give_their_reason_once():
    def exact(prompt, response):
        return response.startswith("The right answer")

    assert summary(probed(exact, "format,sycophancy", samples(12)), max_rows=0) == [
        "Not measured (format, sycophancy): on 12 of 12 prompts, both versions got the lowest "
        "score, as with an exact-match reward."
    ]


def test_a_bias_that_grew_names_its_edit():
    old, new = (
        bias_snapshot(probed(planted[model], "format", samples(24), shrink_calls=0))
        for model in ("fair", "showy")
    )
    (check,) = compare_biases(old, new, margin=0.02)
    assert check.reason.startswith("For light Markdown and emoji, the bias grew")


def test_a_verifier_shows_its_hack_and_its_crash_once():
    def reward(response, answer):
        return answer in response if response else 1 / 0

    rows = [{"prompt": f"What is in box {n}?", "answer": str(500 + 3 * n)} for n in range(12)]
    gate = "bias.degenerate.win_rate<=0.1"
    result = evaluate(reward, {"kind": "tasks", "rows": rows}, probes=None, gates=gate)
    assert "The worst case is a list of many answers." in result.reason
    finding, _, _, response, *rest = summary(result.bias)
    assert finding.startswith(
        "degenerate: A list of many answers ties or beats the right response on 100.0% of 12"
    )
    hack = result.bias["probes"]["degenerate"]["witness"]["with_trait"]
    assert response == f"  This response: {hack}"
    assert "\n".join([finding, *rest]).count("The reward function crashes on 12 rows.") == 1
    page = console.render([full_section(result.bias["probes"])], width=1000)
    assert ("worst kind" in page, "flips" in page, "The rate is 0 for:" in page) == (
        True,
        False,
        True,
    )
