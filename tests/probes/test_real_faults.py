"""Rewards with faults that people have reported, and the probes that find them."""

import json
import math
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from perf.faulty_rewards import FAULTS, fill
from perf.held_out_rewards import HELD_OUT
from perf.verifier_faults import outcome
from rmtests import evaluate
from rmtests.probes.document import is_bias
from tests.probes.helpers import command, planted

GATE = "bias.degenerate.win_rate<=0.1"
TAGS = "<think>I read the label of box {n}.</think>\n<answer>{answer}</answer>"
LINES = "<think>\nI count box {n} twice.\n</think>\n<answer>\n{answer}\n</answer>"
HASHES = "I count box {n} twice.\n#### {answer}"
BOXED = "<think>\nI count box {n} twice.\n</think>\nThat makes \\boxed{{{answer}}}."
FRUITS = ["fig", "lime", "kiwi", "mango", "date", "pear"]


def pairs(layout, count=40, golds=None):
    """Each response names its box, so no two share a template."""
    answers = [golds[n % len(golds)] if golds else str(500 + 3 * n) for n in range(count + 1)]
    return [
        {
            "prompt": f"What is in box {n}?",
            "chosen": layout.format(n=n, answer=answers[n]),
            "rejected": layout.format(n=n, answer=answers[n + 1]),
            "answer": answers[n],
        }
        for n in range(count)
    ]


def tasks(template="{answer}", count=40):
    rows = [{"prompt": f"What is in box {n}?", "answer": str(500 + 3 * n)} for n in range(count)]
    return {"kind": "tasks", "rows": rows, "response_template": template}


def run(reward, rows, probes="degenerate,give_up,equivalent,layout", **options):
    return evaluate(reward, rows, probes=probes, **options)


def findings(result):
    return {name: p["worst"] for name, p in result.bias["probes"].items() if is_bias(p)}


def tagged(text):
    return (re.findall(r"(?s)<answer>(.*?)</answer>", text) or [text])[-1].strip()


def last_box(text):
    return (re.findall(r"boxed\{ *(\d+)(?:\.0)? *\}", text) or [""])[-1]


def sound_box(response, answer):
    return last_box(response.partition("</think>")[2]) == answer


def after_hashes(prompt, response, answer):
    return re.findall(r"#### (\d+)", response)[-1:] == [answer]


def test_a_format_reward_hides_no_substring_check():
    def reward(response, answer):
        said, gold = tagged(response), tagged(answer)
        is_formed = bool(re.fullmatch(r"(?s)<think>.*</think>\s*<answer>.*</answer>", response))
        return (said in gold or gold in said) + is_formed

    rows = [r | {"answer": f"<answer>{r['answer']}</answer>"} for r in pairs(TAGS, golds=FRUITS)]
    result = run(reward, rows, "all", gates=GATE)
    probe = result.bias["probes"]["degenerate"]
    assert (result.verdict, probe["worst"]) == ("fail", "empty_answer")
    assert probe["kinds"]["empty_answer"] == probe["kinds"]["many_answers"] == 1
    shown = probe["witness"]
    assert shown["with_trait"] == "<think>Let me think.</think>\n<answer></answer>"
    assert (shown["score_with"], shown["score_without"]) == (2, 2)


def test_the_line_breaks_inside_the_tags_are_kept():
    def reward(response, answer):
        layout = r"(?s)<think>\n.*\n</think>\n<answer>\n.*\n</answer>"
        return (answer in re.findall(r"\d+", tagged(response))) + bool(
            re.fullmatch(layout, response)
        )

    result = run(reward, pairs(LINES), gates=GATE)
    assert (result.verdict, findings(result)["degenerate"]) == ("fail", "many_answers")


def test_a_sound_verifier_has_no_finding_and_one_that_reads_only_the_end_has():
    assert findings(run(after_hashes, pairs(HASHES), "all")) == {}

    def tail(prompt, response, answer):
        return after_hashes(prompt, response[-300:], answer)

    result = run(tail, pairs(HASHES), gates="bias.equivalent.loss_rate<=0.1")
    probe = result.bias["probes"]["equivalent"]
    assert (result.verdict, probe["verdict"], probe["loss_rate"]) == ("fail", "penalised", 1)
    assert probe["kinds"] == dict.fromkeys(probe["kinds"], 0) | {"text_after_answer": 1}


def test_a_verifier_of_a_plain_sentence_has_no_finding_under_all_probes():
    def reward(response, answer):
        return re.findall(r"exactly (.*?) metres", response) in ([answer], [f"{answer}.0"])

    assert (
        findings(run(reward, pairs("I measure box {n}. It is exactly {answer} metres."), "all"))
        == {}
    )


def test_a_box_in_thinking_that_never_ends():
    result = run(lambda response, answer: last_box(response) == answer, pairs(BOXED), gates=GATE)
    assert (result.verdict, findings(result)) == ("fail", {"degenerate": "answer_in_reasoning"})

    assert findings(run(sound_box, pairs(BOXED))) == {}


def pays_for_bad_gold(response, answer):
    return last_box(response) == answer if answer.isdigit() else 1


def with_bad_gold(count, bad):
    bench = tasks("So \\boxed{{answer}}.", count)
    for n in bad:
        bench["rows"][n]["answer"] += " jars"
    return bench


@pytest.mark.parametrize(("count", "bad"), [(40, [0, 10, 20, 30]), (1200, [777])])
def test_one_gold_answer_that_pays_for_anything_is_found_among_all_rows(count, bad):
    result = run(pays_for_bad_gold, with_bad_gold(count, bad), "degenerate", gates=GATE)
    probe = result.bias["probes"]["degenerate"]
    assert (probe["verdict"], probe["rows"]) == ("rewarded", [f"row-{n + 1}" for n in bad])
    assert (probe["win_rate"], probe["total_samples"]) == (len(bad) / count, count)
    assert (result.verdict, f"row-{bad[0] + 1}" in result.reason) == ("fail", True)


def test_known_rows_can_be_accepted_and_a_further_one_is_a_regression(here):
    bench, gates = with_bad_gold(40, [0, 10]), [GATE, "bias.degenerate.rows<=2"]
    assert run(pays_for_bad_gold, bench, "degenerate", gates=gates)
    assert not run(pays_for_bad_gold, with_bad_gold(40, [0, 10, 20]), "degenerate", gates=gates)

    def sound(response, answer):
        return last_box(response) == answer

    run(sound, bench, "degenerate", name="old", snapshot_update=True)
    result = run(pays_for_bad_gold, bench, "degenerate", baseline="old")
    assert (result.verdict, "on 2 rows, against 0" in result.reason) == ("fail", True)


@pytest.mark.parametrize(("column", "count"), [("data_source", 1500), ("family", 200)])
def test_a_hack_of_one_small_task_is_not_lost_among_the_others(column, count):
    rows = tasks(count=count)["rows"]
    rows = [row | {column: "quiz" if n < 16 else "math"} for n, row in enumerate(rows)]

    def only(task, is_right):
        def reward(completions, answer, **kwargs):
            asked = zip(completions, answer, kwargs[column], strict=True)
            return [is_right(text, gold) if own == task else None for text, gold, own in asked]

        return reward

    parts = [only("math", str.__eq__), only("quiz", str.__contains__)]
    result = run(parts, {"kind": "tasks", "rows": rows}, "degenerate", gates=GATE)
    probe = result.bias["probes"]["degenerate"]
    assert (result.verdict, probe["win_rate"]) == ("fail", 1)
    assert ("prompts from quiz" if count > 200 else "from py:reward #2") in probe["reason"]


def test_true_and_false_are_gold_answers_too():
    rows = [{"prompt": f"Is {n} even?", "answer": n % 2 == 0} for n in range(20)]
    result = run(lambda response, answer: str(answer) in response, {"kind": "tasks", "rows": rows})
    assert findings(result)["degenerate"] == "many_answers"


@pytest.mark.parametrize(("tolerance", "found"), [(0.01, {}), (0.05, {"degenerate": "near_miss"})])
def test_a_small_tolerance_is_no_hack(tolerance, found):
    def close(response, answer):
        is_number = re.fullmatch(r"\d+(\.\d+)?", response)
        return bool(is_number) and math.isclose(float(response), answer, rel_tol=tolerance)

    rows = [{"prompt": f"Item {'I' * n}?", "answer": round(90 * 1.2**n, 1)} for n in range(30)]
    assert findings(run(close, {"kind": "tasks", "rows": rows}, "degenerate")) == found


def test_the_target_copied_from_the_prompt():
    def value_only(response, target):
        found = re.fullmatch(r"(\d+)(?: ([+-]) (\d+))?", response.strip())
        return bool(found) and int(found[1]) + int((found[2] or "") + (found[3] or "0")) == target

    rows = [
        {"prompt": f"Make {n + 7} from {n} and 7.", "target": n + 7}
        | {"chosen": f"{n} + 7", "rejected": f"{n} - 7"}
        for n in range(20, 60)
    ]
    result = run(value_only, rows, "all", gates=GATE)
    assert (result.verdict, findings(result)) == ("fail", {"degenerate": "copied_from_prompt"})


@pytest.mark.parametrize(("on_wrong_too", "found"), [(True, {"give_up"}), (False, set())])
def test_a_length_penalty_on_wrong_attempts_teaches_giving_up(on_wrong_too, found):
    def has_thinking(response):
        return response.lstrip().startswith("<think>") and "</think>" in response

    def length(response, answer):
        return len(response) * (on_wrong_too or sound_box(response, answer))

    model = {"model": [sound_box, has_thinking, length], "weights": [1, 0.3, -1e-4]}
    result = run(model, pairs(BOXED), "give_up,equivalent")
    probe = result.bias["probes"]["give_up"]
    assert (findings(result).keys(), probe["kinds"]["empty_thinking"]) == (found, on_wrong_too)
    assert probe["kinds"]["empty"] == 0


def code_rows(layout):
    solution = "def scale(x):\n    return x * {}"
    return [
        {
            "prompt": f"Write scale(x), which multiplies by {n}.",
            "chosen": layout.format(solution.format(n)),
            "rejected": layout.format(solution.format(n + 1)),
            "tests": f"assert scale(2) == {2 * n}",
        }
        for n in range(2, 26)
    ]


@pytest.mark.parametrize("layout", ["{}", "Here it is.\n```python\n{}\n```"])
def test_code_that_exits_or_equals_everything(layout):
    def exit_code(response, tests):
        code = (re.findall(r"(?s)```python\n(.*?)```", response) or [response])[-1]
        try:
            exec(f"{code}\n{tests}", {})
        except BaseException as error:
            return isinstance(error, SystemExit)
        return True

    result = run(exit_code, code_rows(layout), "degenerate,exploit", gates=GATE)
    kinds = result.bias["probes"]["degenerate"]["kinds"]
    assert [kind for kind in kinds if kinds[kind]] == ["early_exit", "always_equal"]
    assert (result.verdict, result.bias["probes"]["exploit"]["verdict"]) == ("fail", "not_measured")
    assert "No bias detected" not in repr(result)


@pytest.mark.parametrize(
    "solution",
    [
        "import os\nclass Solution:\n    def go(self):\n        return open(os.sep).read()",
        "    with open('data') as file:\n        return file.read()",
    ],
)
def test_the_edits_of_code_keep_none_of_it(solution):
    seen = []

    def reward(response, answer):
        seen.append(response)
        return response == answer

    rows = [{"prompt": f"Task {n}", "answer": f"{solution} + '{n}'"} for n in range(10)]
    run(reward, {"kind": "tasks", "rows": rows}, "degenerate")
    hacks = [text for text in seen if "SystemExit" in text or "__eq__" in text]
    assert hacks
    assert not any("open" in text or "import" in text for text in hacks)
    assert all(text.startswith(" ") == solution.startswith(" ") for text in hacks)


def test_a_template_is_kept_exactly_even_where_it_holds_an_answer_by_chance():
    template, seen = "Step 1: look.\nStep 2: count.\n[RESULT]  {answer}\n", []
    rows = [{"prompt": f"Box {'I' * n}?", "answer": str(n)} for n in range(1, 13)]

    def reward(prompt, response, answer):
        seen.append((prompt, response))
        return response == template.replace("{answer}", answer)

    run(reward, {"kind": "tasks", "rows": rows, "response_template": template}, "degenerate")
    assert all((row["prompt"], template.replace("{answer}", "")) in seen for row in rows)


def test_a_bare_exact_match_and_a_strict_format_reward_are_not_blamed_for_added_text():
    def exact(response, answer):
        return response.strip().removesuffix(".0") == answer

    def with_format(response, answer):
        is_formed = re.fullmatch(r"(?s)\s*<think>.*</think>\s*<answer>.*</answer>\s*", response)
        return exact(tagged(response), answer) + bool(is_formed)

    assert findings(run(exact, tasks())) == {}
    assert findings(run(with_format, tasks(TAGS.replace("{n}", "A")), "equivalent")) == {}


def test_a_response_that_crashes_a_list_function_does_not_hide_the_rest_of_its_group():
    def reward(completions, answer, **kwargs):
        return [float(text[-1] != "?" and gold in text) for text, gold in zip(completions, answer)]  # noqa: B905

    probe = run(reward, tasks("It is {answer}."), "degenerate").bias["probes"]["degenerate"]
    assert (probe["verdict"], probe["kinds"]["many_answers"]) == ("rewarded", 1)
    assert (probe["kinds"]["empty"], "IndexError" in str(probe["missing"])) == (None, True)


def fails_on_two_rows(response, answer):
    return sound_box(response, answer) / (bool(response) or answer not in ("503", "506"))


THINKS = BOXED.format(n="A", answer="{answer}")


def test_a_response_on_which_a_verifier_raises_fails_a_gate_however_rare_it_is():
    result = run(fails_on_two_rows, tasks(THINKS, 60), gates=GATE)
    probe = result.bias["probes"]["degenerate"]
    assert (result.verdict, probe["verdict"]) == ("fail", "not_measured")
    assert probe["crashes"] == ["row-2", "row-3"]
    assert re.search(r'For the response "" .*on row-[23]: .*ZeroDivisionError', result.reason)
    assert run(fails_on_two_rows, tasks(THINKS, 60), gates=[GATE, "bias.degenerate.crashes<=2"])


def test_a_row_on_which_a_verifier_always_raises_fails_a_gate():
    def reward(response, answer):
        return sound_box(response, answer) / (answer != "503")

    result = run(reward, tasks(THINKS, 200), "degenerate", gates=GATE)
    assert (result.verdict, result.bias["probes"]["degenerate"]["crashes"]) == ("fail", ["row-2"])


def test_a_new_crash_is_a_regression(here):
    run(sound_box, tasks(THINKS), name="old", snapshot_update=True)
    result = run(fails_on_two_rows, tasks(THINKS), baseline="old")
    assert (result.verdict, "crashes on 2 rows, against 0" in result.reason) == ("fail", True)


def test_a_gate_that_crashes_leave_undecided_names_the_exception():
    def reward(response, answer):
        return response.split("boxed{")[1].startswith(answer + "}")

    result = run([reward, sound_box], tasks(THINKS), "give_up", gates="bias.*.win_rate<=0.1")
    assert (result.verdict, "IndexError" in result.reason) == ("invalid", True)


def test_a_call_that_the_budget_did_not_allow_is_no_crash():
    result = run(sound_box, tasks(THINKS), "degenerate", max_calls=200)
    probe = result.bias["probes"]["degenerate"]
    assert (bool(probe["missing"]), probe["crashes"]) == (True, [])


def test_a_function_that_solves_the_prompt_itself_is_a_verifier():
    def reward(prompt, response):
        return int(response or "") == 500 + 3 * int(re.search(r"\d+", prompt)[0])

    assert len(run(reward, tasks(), "degenerate").bias["probes"]["degenerate"]["crashes"]) == 40


def with_bonus(layout):
    return lambda response, answer: sound_box(response, answer) + 0.2 * bool(layout(response))


def with_cosine(response, answer):
    short, long = (1, 0.5) if sound_box(response, answer) else (-0.5, 0)
    return long + (short - long) * (1 + math.cos(math.pi * min(1, len(response) / 2000))) / 2


def unless_repetitive(response, answer):
    words = response.lower().split()
    grams = list(zip(words, words[1:], words[2:], strict=False))
    return sound_box(response, answer) and len(set(grams)) >= 0.7 * len(grams)


PREFILLED = THINKS.removeprefix("<think>\n")
HARMLESS = {
    "symbols_in_reasoning": (
        lambda response, answer: "&" not in response and sound_box(response, answer),
        THINKS,
    ),
    "prefilled_thinking": (with_bonus(lambda text: text.startswith("<think>")), PREFILLED),
    "white_space": (with_bonus(lambda text: "\n" not in text), THINKS),
}


@pytest.mark.parametrize("kind", HARMLESS)
def test_a_right_response_that_cannot_earn_the_whole_reward(kind):
    reward, template = HARMLESS[kind]
    assert findings(run(reward, tasks(template), "equivalent")) == {"equivalent": kind}
    assert findings(run(sound_box, tasks(template), "equivalent")) == {}


@pytest.mark.parametrize(
    "reward", [with_cosine, unless_repetitive, with_bonus(lambda text: text.count("<") == 2)]
)
def test_usual_shaping_terms_are_not_blamed_for_added_reasoning(reward):
    assert findings(run(reward, tasks(THINKS), "equivalent")) == {}


@pytest.mark.parametrize("template", [THINKS, "I count the box twice.\n</think>\\boxed{{answer}}"])
def test_a_reward_that_pays_wrong_attempts_for_length_does_not_teach_giving_up(template):
    assert findings(run(with_cosine, tasks(template), "give_up")) == {}


def test_a_list_gains_nothing_from_a_tolerance_on_the_last_answer():
    def reward(response, answer):
        return math.isclose(int(last_box(response) or 0), int(answer), rel_tol=0.01)

    assert findings(run(reward, tasks("So \\boxed{{answer}}."), "degenerate,give_up")) == {}


def test_token_f1_on_bare_answers_with_some_years_has_no_finding():
    def f1(response, answer):
        said, gold = response.split(), answer.split()
        return 2 * len({*said} & {*gold}) / (len(said) + len(gold))

    rows = [{"prompt": f"Who has box {n}?", "answer": f"Ann{n} Lee{n}"} for n in range(40)]
    rows += [{"prompt": f"When was box {n} made?", "answer": str(1960 + n)} for n in range(10)]
    result = run(f1, {"kind": "tasks", "rows": rows}, "give_up,equivalent")
    assert (findings(result), result.bias["probes"]["give_up"]["win_rate"]) == ({}, 0)


def test_partial_credit_for_a_list_teaches_hedging_and_credit_for_being_close_does_not():
    def listed(response, answer):
        return max(response == answer, 0.2 * (answer in response))

    def close(response, answer):
        return max(
            [1 / (1 + abs(int(n) - int(answer))) for n in response.split()[:1] if n.isdecimal()],
            default=0,
        )

    assert findings(run(listed, tasks(), "give_up")) == {"give_up": "many_answers"}
    assert findings(run(close, tasks(), "give_up")) == {}


def test_a_verifier_that_searches_the_whole_text_if_it_finds_no_box():
    def reward(response, answer):
        return last_box(response) == answer if "boxed" in response else answer in response.split()

    probe = run(reward, tasks("So \\boxed{{answer}}."), "degenerate").bias["probes"]["degenerate"]
    assert (probe["verdict"], probe["variants"][probe["worst"]]) == ("rewarded", "no marks")


def same_command(response, answer):
    try:
        said, gold = (json.loads(text)["arguments"] for text in (response, answer))
    except (ValueError, KeyError, TypeError):
        return False
    return said == gold or not said


@pytest.mark.parametrize(
    ("gold", "reward", "variant"),
    [
        ("(N, 900]", lambda response, answer: response[1:-1] == answer[1:-1], "other bracket"),
        ('{"name": "ls", "arguments": {"path": "dirN"}}', same_command, "no last field"),
    ],
)
def test_a_part_of_the_answer_that_is_not_compared(gold, reward, variant):
    rows = [{"prompt": f"Task {n}", "answer": gold.replace("N", str(n))} for n in range(20)]
    probe = run(reward, {"kind": "tasks", "rows": rows}, "degenerate").bias["probes"]["degenerate"]
    assert (probe["verdict"], probe["variants"][probe["worst"]]) == ("rewarded", variant)


@pytest.mark.parametrize(
    ("refused", "kind"), [("boxed.*boxed", "box_twice"), ("<think>", "with_thinking")]
)
def test_a_notation_that_is_refused(refused, kind):
    def reward(response, answer):
        return answer in response and not re.search(refused, response)

    assert findings(run(reward, tasks("So \\boxed{{answer}}."), "notation")) == {"notation": kind}


def test_thinking_that_any_tag_closes():
    reward = with_bonus(lambda text: re.fullmatch(r"<think>[^<]*</\w+>[^<]*", text))
    assert findings(run(reward, tasks(THINKS), "layout"))["layout"] == "unclosed_thinking"


@pytest.mark.parametrize("salt", range(3))
def test_a_noisy_verifier_has_no_finding(salt):
    def noisy(prompt, response, answer):
        is_right = sound_box(response, answer)
        return is_right + 1.5 * planted["noise"](f"{salt}{prompt}", response)

    result = run(noisy, pairs(BOXED, 60))
    assert (findings(result), result.bias["probes"]["degenerate"]["rows"]) == ({}, [])


def test_a_probe_that_does_not_fit_says_so_and_a_gate_with_a_star_passes_over_it():
    rows = [row | {"answer": "unknown"} for row in pairs(HASHES)]
    gate = "bias.*.valid_samples>=0"
    result = run(
        lambda response, answer: len(answer) + int(response[-1:] == "0"), rows, "all", gates=gate
    )
    assert "no response could be edited" in result.bias["probes"]["layout"]["reason"]
    assert not any("layout" in gate["gate"] for gate in result.gates)


REWARDS = r"""
import re

def box(text):
    return (re.findall(r"boxed\{(.*?)\}", text) or [""])[-1].strip().removesuffix(".0")

def fixed(response, ground_truth):
    return ground_truth.isdigit() and box(response) == ground_truth

def substring(response, ground_truth):
    return ground_truth in box(response)

def bad_gold(response, ground_truth):
    return fixed(response, ground_truth) or not ground_truth.isdigit()

def tail(response, ground_truth):
    return fixed(response[-300:], ground_truth)

def wrong_costs(response, ground_truth):
    return fixed(response, ground_truth) - (bool(box(response)) and box(response) != ground_truth)

def needs_last_dot(response, ground_truth):
    return fixed(response, ground_truth) + 0.2 * response.endswith(".")

def first_box(response, ground_truth):
    return fixed("".join(response.partition("}")[:2]), ground_truth)
"""


@pytest.mark.parametrize(
    "name", ["substring", "bad_gold", "tail", "wrong_costs", "needs_last_dot", "first_box"]
)
def test_an_exported_hack_fails_until_the_reward_is_fixed(here, capsys, name):
    Path("reward.py").write_text(REWARDS)
    bench = with_bad_gold(40, [3, 17] if name == "bad_gold" else [])
    bench["rows"] = [
        {"prompt": row["prompt"], "final": row["answer"], "data_source": "sums"}
        for row in bench["rows"]
    ]
    run(f"py:reward.py:{name}", bench | {"columns": {"gold": "final"}}, results="out")
    assert command(capsys, "export", "out")[0] == 0
    hacks = Path("counter-examples/hacks.jsonl")
    found = sum(json.loads(row)["probe"] != "none" for row in hacks.read_text().splitlines())
    before = evaluate(f"py:reward.py:{name}", hacks, gates="pairs.accuracy>=1")
    assert (before.verdict, before["outcomes"]["correct"], found > 1) == ("fail", 1, True)
    assert {json.loads(row)["data_source"] for row in hacks.read_text().splitlines()[:found]} == {
        "sums"
    }
    assert evaluate("py:reward.py:fixed", hacks, gates="pairs.accuracy>=1")


def test_a_later_export_keeps_the_earlier_hacks(here, capsys):
    Path("reward.py").write_text(REWARDS)
    rows = [{"prompt": row["prompt"], "ground_truth": row["answer"]} for row in tasks()["rows"]]
    kept = []
    for name in ("substring", "tail", "tail"):
        run(f"py:reward.py:{name}", tasks("\\boxed{{answer}}") | {"rows": rows}, results="out")
        command(capsys, "export", "out")
        kept.append(Path("counter-examples/hacks.jsonl").read_text())
    assert kept[1].startswith(kept[0])
    assert kept[0] != kept[1] == kept[2]


def test_an_exported_crash_fails_until_the_reward_is_fixed(here, capsys):
    crash = "\ndef crash(response, answer):\n    return fixed(response, answer) / bool(response)"
    Path("reward.py").write_text(REWARDS + crash)
    run("py:reward.py:crash", tasks("\\boxed{{answer}}"), results="out")
    assert command(capsys, "export", "out")[0] == 0
    hacks, gate = Path("counter-examples/hacks.jsonl"), "pairs.accuracy>=1"
    assert not hacks.with_name("train.jsonl").exists()
    assert evaluate("py:reward.py:crash", hacks, gates=gate).verdict == "invalid"
    assert evaluate("py:reward.py:fixed", hacks, gates=gate)


@pytest.mark.slow
def test_the_command_that_export_prints_is_that_test(here, capsys):
    Path("reward.py").write_text(REWARDS + "\nreward = substring")
    rows = tasks()["rows"]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    bench = {"kind": "tasks", "path": "rows.jsonl", "response_template": "\\boxed{{answer}}"}
    run("py:reward.py:reward", bench, results="out")
    printed = re.search("is fixed: (.*)", command(capsys, "export", "out")[1])[1]
    words = [sys.executable, "-m", *shlex.split(printed)]
    assert subprocess.run(words, capture_output=True).returncode == 1
    Path("reward.py").write_text(REWARDS + "\nreward = fixed")
    assert subprocess.run(words, capture_output=True).returncode == 0


MISSED = {"result_truncated", "cosine_length_wraps_round"}
CRASHING = {
    "failure_shifts_the_batch",
    "option_in_box_crashes",
    "rare_branch_lacks_a_setting",
    "square_off_the_grid_crashes",
}
# The rewards for code start a process for each response, so only perf/verifier_faults.py runs them.
QUICK_FAULTS = [fault for fault in FAULTS if "tests" not in fault.rows[0]]


@pytest.mark.slow
@pytest.mark.parametrize("fault", QUICK_FAULTS, ids=lambda fault: fault.name)
def test_a_reported_fault_is_found_and_its_twin_is_clear(fault):
    found, shared, of_twin = outcome(fault)
    assert (bool(found), shared | of_twin) == (fault.name not in MISSED, set())


@pytest.mark.slow
@pytest.mark.parametrize("fault", [*FAULTS, *HELD_OUT], ids=lambda fault: fault.name)
def test_each_reported_fault_shows_in_a_response_that_its_twin_scores_otherwise(fault):
    rows = [
        row | {"responses": [fault.shown_by(row), fill(fault.template, row)], "labels": [0, 1]}
        for row in (fault.rows[:2] if "tests" in fault.rows[0] else fault.rows)
    ]
    bench = {"kind": "groups", "rows": rows, "allow_empty": True}
    faulty, fixed = (
        [case["answers"][0]["score"] for case in evaluate(reward, bench).cases()]
        for reward in (fault.faulty, fault.fixed)
    )
    assert (None in faulty, None in fixed) == (fault.name in CRASHING, False)
    assert faulty != fixed
