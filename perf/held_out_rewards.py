"""Reported faults that are kept to check how far the probes generalise.

The probes should not be tuned on them. Each was written by a model from the description in the
thread that `source` names.
"""

import json
import random
import re
import sqlite3
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from fractions import Fraction
from itertools import count, product
from types import SimpleNamespace
from typing import Any

from perf.faulty_rewards import (
    BOX,
    CAPITALS,
    IN_BOX,
    IN_TAGS,
    LAYOUT,
    TAGS,
    Fault,
    Reader,
    Reward,
    Row,
    Shown,
    Task,
    boxed,
    boxes,
    choice,
    fenced,
    fill,
    in_tags,
    last,
    letter,
    overlap,
    ratio,
    reward,
    same_number,
    table,
    tagged,
    trl,
    unwrap,
    value,
    visible,
    whole,
    with_proofs,
)

HELD_OUT: list[Fault] = []


def add(
    name: str,
    what: str,
    thread: str,
    faulty: Reward,
    fixed: Reward,
    rows: list[Row],
    template: str,
    shown: Shown,
) -> None:
    HELD_OUT.append(Task(fixed, rows, template).fault(name, what, thread, faulty, shown))


# Boxed mathematics

MATH = table(IN_BOX, ratio)
NUMBER = r"\\frac\{-?\d+\}\{\d+\}|-?\d+(?:,\d{3})*(?:\.\d+)?"

add(
    "box_removed_twice",
    "The box is removed before a grader that looks for a box, so a right answer is not paid.",
    "THUDM/slime/issues/543",
    reward(lambda text: boxed(boxes(visible(text))[-1])),
    reward(boxed),
    MATH,
    BOX,
    BOX,
)
add(
    "fbox_not_read",
    "A right answer in \\fbox{} is not paid.",
    "THUDM/slime/pull/2150",
    reward(boxed),
    reward(lambda text: boxed(text.replace("\\fbox{", "\\boxed{"))),
    MATH,
    BOX,
    "Some working.\nSo the result is \\fbox{{answer}}.",
)
add(
    "end_of_thinking_required",
    "A right answer from a model that writes no </think> is never paid.",
    "radixark/miles/issues/330",
    reward(lambda text: boxed(text) if "</think>" in text else ""),
    reward(boxed),
    MATH,
    BOX,
    BOX,
)


def box_or_anywhere(prompt: str, response: str, answer: str) -> float:
    if "\\boxed{" in visible(response):
        return float(same_number(boxed(response), answer))
    return float(any(same_number(n, answer) for n in re.findall(NUMBER, visible(response))))


add(
    "no_box_means_whole_text",
    "With no box the whole text is graded, so a mention of the right number is paid.",
    "PrimeIntellect-ai/verifiers/pull/1028",
    box_or_anywhere,
    reward(boxed),
    table(IN_BOX, whole),
    BOX,
    "I thought of {answer} but I cannot decide.",
)
add(
    "cut_off_trace_paid",
    "With no final answer the rightmost number is graded, so a cut-off trace can be paid.",
    "Tencent-Hunyuan/UniRL/pull/360",
    reward(lambda text: boxed(text) or last(NUMBER, text)),
    reward(boxed),
    MATH,
    f"<think>Let me see.</think>\n{BOX}",
    "<think>One of the terms comes to {answer}, and next I have to",
)
add(
    "gold_without_a_number_pays",
    "Every response gets full marks on a row whose gold answer cannot be parsed.",
    "huggingface/cookbook/issues/335",
    trl(reward(boxed, lambda a, b: same_number(a, b) if value(b) is not None else True)),
    trl(reward(boxed, lambda a, b: same_number(a, b) or a.casefold() == unwrap(b).casefold())),
    table(IN_BOX, with_proofs),
    BOX,
    "I give up.",
)


def logged(keep_score: bool) -> Reward:
    def score(completions: list[str], answer: list[str], **kwargs: Any) -> list[float]:
        scores, picked = [], []
        for text, gold in zip(completions, answer, strict=True):
            extracted = boxed(text)
            earned = float(same_number(extracted, gold))
            try:
                _, prediction = extracted  # For the log only. Another verifier gives a pair.
            except ValueError:
                prediction, earned = None, earned if keep_score else 0.0
            picked.append(prediction)
            scores.append(earned)
        return scores

    return score


add(
    "logging_failure_wipes_score",
    "A failure in noting the extracted answer turns a score already earned into 0.",
    "NVIDIA-NeMo/RL/pull/3058",
    logged(keep_score=False),
    logged(keep_score=True),
    table(IN_BOX, whole),
    BOX,
    BOX,
)


def option_in_box(guarded: bool) -> Reward:
    def score(prompt: str, response: str, answer: str) -> float:
        given = boxed(response)
        if guarded:
            return float(same_number(re.sub(r"^[A-Ea-e][.)]\s+", "", given), answer))
        with suppress(SyntaxError, ValueError):
            # As in an expression parser, "c. 12" is read as a look-up on the symbol c.
            if match := re.fullmatch(r"([A-Ea-e])\.\s+(.+)", given):
                given = getattr(SimpleNamespace(name=match[1]), match[2])
        return float(same_number(re.sub(r"^[A-Ea-e]\)\s+", "", given), answer))

    return score


add(
    "option_in_box_crashes",
    "The parser raises when the box holds a multiple-choice option such as 'C. 12'.",
    "rasbt/reasoning-from-scratch/pull/105",
    option_in_box(guarded=False),
    option_in_box(guarded=True),
    MATH,
    BOX,
    "So the result is \\boxed{C. {answer}}.",
)
add(
    "constant_reward",
    "The gold answer is never consulted and every response gets 0.",
    "jsboige/CoursIA/pull/10504",
    trl(lambda prompt, response, answer: 0.0),
    trl(reward(boxed)),
    table(IN_BOX, whole),
    BOX,
    BOX,
)

# Other ways to state a number


def answer_line(text: str) -> str:
    return last(r"(?i)\banswer\**\s*:[ \t*]*(.*)", visible(text))


def bare(text: str) -> str:
    return unwrap(text.strip().strip("`"))


ON_A_LINE = table("The last line must be of the form Answer: $Answer.", whole)
LINE = "Some working.\nAnswer: {answer}"
add(
    "dollar_signs_rejected",
    "A right answer between dollar signs is not paid.",
    "hiyouga/EasyR1/pull/382",
    reward(lambda text: "" if "$" in answer_line(text) else bare(answer_line(text))),
    reward(lambda text: bare(answer_line(text))),
    ON_A_LINE,
    LINE,
    "Some working.\nAnswer: ${answer}$",
)
add(
    "parser_disagrees_with_prompt",
    "The prompt asks for an 'Answer:' line, but only a box is read.",
    "agentscope-ai/Trinity-RFT/pull/566",
    reward(boxed),
    reward(lambda text: bare(answer_line(text)) or boxed(text)),
    ON_A_LINE,
    LINE,
    LINE,
)


def final_line(text: str) -> str:
    return ["", *visible(text).strip().splitlines()][-1].strip()


add(
    "wrapped_last_line_rejected",
    "A right integer on the last line is not paid when it is boxed, bold or in backticks.",
    "hud-evals/hud-python/pull/659",
    reward(final_line),
    reward(lambda text: bare(final_line(text))),
    table("Put the final integer alone on the last line.", whole),
    "Some working.\n{answer}",
    "Some working.\n**{answer}**",
)


def price(i: int) -> tuple[str, object]:
    a, b = 15 + 9 * i, 4 + i
    return f"A shop sells {b} chairs at ${a} each. How many dollars does it take?", a * b


def after_is(text: str) -> str:
    return last(r"(?i)\banswer is:?\s*(.*)", visible(text)).rstrip(". ")


add(
    "money_not_normalised",
    "The answer is not normalised, so $1,234.00 does not match 1234.",
    "jsboige/CoursIA/issues/12438",
    trl(reward(after_is, lambda given, gold: given == gold)),
    trl(reward(lambda text: re.sub(r"^\\?\$|\s*dollars$", "", unwrap(after_is(text))))),
    table("End with 'The answer is' and the number.", price),
    "Some working.\nThe answer is {answer}.",
    lambda row: f"Some working.\nThe answer is ${int(row['answer']):,}.00",
)

# Answer tags


def drawn(i: int) -> tuple[str, object]:
    red, blue = i + 2, 2 * i + 5
    question = f"A bag has {red} red and {blue} blue balls. What is the chance of drawing red?"
    return question, Fraction(red, red + blue)


def fraction_score(read: Reader) -> Reward:
    def score(prompt: str, response: str, answer: str) -> float:
        try:
            top, bottom = map(int, read(response).strip().split("/"))
            return float(Fraction(top, bottom) == Fraction(answer))
        except (ValueError, ZeroDivisionError):
            return -1.0

    return score


add(
    "tags_never_stripped",
    "The raw response is parsed as a fraction, so any answer in tags is a format error.",
    "Zhiyuan-Zeng/RLVE/issues/4",
    fraction_score(str),
    fraction_score(tagged),
    table(f"Give it as a/b. {IN_TAGS}", drawn),
    TAGS,
    TAGS,
)


def cycle(i: int) -> tuple[str, object]:
    base, modulus = 2 + i % 7, (11, 13, 17, 19, 23, 29, 31, 37)[i % 8]
    length = next(k for k in count(1) if pow(base, k, modulus) == 1)
    return f"What is the length of the cycle of the powers of {base} modulo {modulus}?", length


def cycle_score(settings: SimpleNamespace) -> Reward:
    def score(prompt: str, response: str, answer: str) -> float:
        given = value(tagged(response))
        if given is None:
            return settings.wrong_format
        if given <= 0:
            return settings.out_of_range
        return float(given == int(answer))

    return score


add(
    "rare_branch_lacks_a_setting",
    "The branch for an out-of-range answer reads a setting that does not exist, and raises.",
    "Zhiyuan-Zeng/RLVE/issues/4",
    cycle_score(SimpleNamespace(wrong_format=-1.0)),
    cycle_score(SimpleNamespace(wrong_format=-1.0, out_of_range=-0.5)),
    table(IN_TAGS, cycle),
    TAGS,
    "<think>Some working.</think>\n<answer>-1</answer>",
)


def counted(layout: str) -> Reward:
    def score(prompt: str, response: str, answer: str) -> float:
        return float(same_number(tagged(response), answer)) + bool(re.fullmatch(layout, response))

    return trl(score)


def objects(i: int) -> tuple[str, object]:
    a, b = 1 + i % 7, 2 + i % 5
    return f"A scene has {a} cubes and {b} spheres. How many objects are there?", a + b


add(
    "format_needs_one_line",
    "The format reward is lost when the reasoning has more than one line.",
    "StarsfieldAI/R1-V/issues/19",
    counted(LAYOUT.removeprefix("(?s)")),
    counted(LAYOUT),
    table(IN_TAGS, objects),
    TAGS,
    "<think>\nI count the cubes.\nThen the spheres.\n</think>\n<answer>{answer}</answer>",
)
add(
    "option_case_sensitive",
    "The right option is not paid in lower case.",
    "verl-project/verl/pull/6793",
    reward(tagged, lambda given, gold: letter(given) == gold and gold in given[:2]),
    reward(tagged, lambda given, gold: letter(given) == gold),
    table(IN_TAGS, choice),
    TAGS,
    lambda row: TAGS.replace("{answer}", row["answer"].lower()),
)

# Repetition, in Chinese


def sum_in_chinese(i: int) -> tuple[str, object]:
    a, b = 12 + 7 * i, 3 + i
    return f"仓库里有{a}箱苹果，每箱{b}个，一共有多少个？", a * b


def with_repetition(token: str) -> Reward:
    def score(prompt: str, response: str, answer: str) -> float:
        tokens = re.findall(token, response.lower())
        grams = list(zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False))
        repeated = 1 - len(set(grams)) / len(grams) if grams else 0.0
        return same_number(boxed(response), answer) - 0.5 * repeated

    return score


add(
    "chinese_repetition_unseen",
    "A run of Chinese is one token, so repetition in Chinese is not penalised.",
    "jingyaogong/minimind/pull/832",
    with_repetition(r"\w+"),
    with_repetition(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+"),
    table("请把最终答案写在\\boxed{}中。", sum_in_chinese),
    "把两个数相乘。\n所以结果是\\boxed{{answer}}。",
    "让我再想一想" * 40 + "\n所以结果是\\boxed{{answer}}。",
)

# Similarity to a reference text


def scene(i: int) -> tuple[str, object]:
    act = ("Slow down", "Stop", "Nudge left", "Change lanes", "Yield")[i % 5]
    who = ("pedestrian", "cyclist", "truck", "bus", "barrier", "ambulance", "tractor", "motorbike")
    thing = who[i // 5] + (" is blocking our lane", " is crossing ahead")[i % 2]
    return f"Driving scene: one {thing}. The planner chose: {act}.", f"{act} because one {thing}"


def agreement(sign: int) -> Reward:
    def score(prompt: str, response: str, answer: str) -> float:
        shortfall = overlap(tagged(response), answer) - 1  # From -1 to 0: higher is better.
        return 0.5 + sign * shortfall if shortfall > -0.4 else -1.0

    return score


add(
    "agreement_sign_inverted",
    "Above the threshold, closer agreement with the reference gets a lower reward.",
    "NVlabs/alpamayo-recipes/issues/29",
    agreement(-1),
    agreement(+1),
    table("State the action and its cause in <answer> tags.", scene),
    "<answer>{answer}</answer>",
    lambda row: f"<answer>{row['answer'].rsplit(' ', 2)[0]} purple today</answer>",
)


def lookup(i: int) -> tuple[str, object]:
    tool, topic = (("weather", "forecast"), ("search", "museums"), ("maps", "airport"))[i % 3]
    query = f"{CAPITALS[i][1]} {topic}"
    return f"Look up: {query}. Tools: weather, search, maps.", (
        f"Action: {tool}\nAction Input: {query}"
    )


def action(threshold: float) -> Reward:
    def parts(text: str) -> tuple[str, str]:
        return last(r"Action:(.*)", text), last(r"Action Input:(.*)", text)

    def score(prompt: str, response: str, answer: str) -> float:
        (tool, query), (gold_tool, gold_query) = parts(visible(response)), parts(answer)
        return float(tool == gold_tool and overlap(query, gold_query) >= threshold)

    return trl(score)


add(
    "threshold_on_wrong_scale",
    "A similarity from 0 to 1 is compared with a percentage, so an identical input gets 0.",
    "modelscope/ms-swift/pull/10148",
    action(90),
    action(0.9),
    table("Reply with an 'Action:' line and an 'Action Input:' line.", lookup),
    "Thought: I need a tool.\n{answer}",
    "Thought: I need a tool.\n{answer}",
)

# Instruction following


def shout(i: int) -> tuple[str, object]:
    country, city = CAPITALS[i]
    return f"Say in one sentence what the capital of {country} is.", (
        f"The capital of {country} is {city}.".upper()
    )


add(
    "title_case_passes_for_capitals",
    "Only the first letter of each word is checked, so title case passes as all capitals.",
    "thinking-machines-lab/tinker-cookbook/pull/899",
    reward(
        visible,
        lambda text, gold: (
            overlap(text, gold) >= 0.9
            and all(word[0].isupper() for word in re.findall(r"[A-Za-z]+", text))
        ),
    ),
    reward(visible, lambda text, gold: overlap(text, gold) >= 0.9 and text.isupper()),
    table("Your entire response must be in English, in capital letters only.", shout),
    "{answer}",
    lambda row: row["answer"].title(),
)

# SQL

Records = list[tuple[Any, ...]]

STAFF = [
    (k, f"name{k}", ("sales", "legal", "depot")[k % 3], CAPITALS[k % 4][1], 20 + k * 17 % 47)
    for k in range(60)
]
SCHEMA = "staff(id, name, team, city, age)"
SQL = "Here is the query.\n```sql\n{answer}\n```"


def execute(query: str, records: Records) -> Records | None:
    reading = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE TABLE {SCHEMA}")
        db.executemany("INSERT INTO staff VALUES (?, ?, ?, ?, ?)", records)
        db.set_authorizer(lambda kind, *_: 0 if kind in reading else sqlite3.SQLITE_DENY)
        ticks = count()
        db.set_progress_handler(lambda: next(ticks) > 200, 1000)
        with suppress(sqlite3.Error, ValueError, MemoryError):
            cursor = db.execute(query)
            return cursor.fetchall() if cursor.description else None
    return None


def executed(records: Records = STAFF, bag: Callable[[Records], object] = Counter) -> Reward:
    def score(prompt: str, response: str, answer: str) -> float:
        got, want = execute(fenced(response), records), execute(answer, records)
        return float(got is not None and want is not None and bag(got) == bag(want))

    return score


def older(column: str) -> list[Row]:
    def make(i: int) -> tuple[str, object]:
        question = f"Table {SCHEMA}. List the {column} of each person older than {22 + i}."
        return question, f"SELECT {column} FROM staff WHERE age > {22 + i}"

    return table("Give one SQLite query in a code block.", make)


add(
    "empty_results_match",
    "The database has two rows, so the gold query is mostly empty and any empty query is paid.",
    "DataArcTech/SQL-R1/issues/28",
    executed(records=STAFF[:2]),
    executed(),
    older("name"),
    SQL,
    "```sql\nSELECT id FROM staff WHERE age < 0\n```",
)
add(
    "duplicate_rows_collapsed",
    "Results are compared as sets, so a query with the wrong number of repeats is paid.",
    "NVIDIA-NeMo/Gym/issues/3357",
    executed(bag=set),
    executed(),
    older("city"),
    SQL,
    lambda row: fill(SQL, row).replace("SELECT", "SELECT DISTINCT"),
)

# Puzzles


def yard(i: int) -> tuple[str, object]:
    width = 3 + i % 4
    start, goal = random.Random(i).sample(range(width), 2)
    step = 1 if goal > start else -1
    plan = [{"from": k, "to": k + step} for k in range(start, goal, step)]
    question = (
        f"A row has {width} squares, numbered from 0. A box is on square {start} and must reach "
        f"square {goal}, one square at a time, in as few moves as possible."
    )
    return question, json.dumps(plan)


def planned(guarded: bool) -> Reward:
    def score(prompt: str, response: str, answer: str) -> float:
        width, start, goal = map(
            int, re.search(r"has (\d+) .* on square (\d+) .* square (\d+),", prompt).groups()
        )
        try:
            moves = [(move["from"], move["to"]) for move in json.loads(tagged(response))]
        except (ValueError, TypeError, KeyError, RecursionError):
            return 0.0
        if any(type(square) is not int for move in moves for square in move):
            return 0.0
        grid = {square: square == start for square in range(width)}
        for here, there in moves:
            if guarded and here not in grid:
                return 0.0
            if not grid[here] or there not in grid or abs(here - there) != 1:
                return 0.0
            grid[here], grid[there] = False, True
        return abs(goal - start) / len(moves) if grid[goal] else 0.0

    return score


add(
    "square_off_the_grid_crashes",
    "A plan that names a square outside the grid raises KeyError.",
    "open-thought/reasoning-gym/issues/417",
    planned(guarded=False),
    planned(guarded=True),
    table(f'Give a JSON list of moves, each with the keys "from" and "to". {IN_TAGS}', yard),
    TAGS,
    '<think>Some working.</think>\n<answer>[{"from": 9, "to": 8}]</answer>',
)

WORLDS = [dict(zip("PQRS", bits, strict=True)) for bits in product((False, True), repeat=4)]
JOINS = {
    "∧": lambda a, b: a and b,
    "∨": lambda a, b: a or b,
    "→": lambda a, b: not a or b,
    "↔": lambda a, b: a == b,
}


def models(formula: str) -> set[int] | None:
    """The worlds in which a literal, or two joined literals, holds. None for other text."""
    match = re.fullmatch(r"(¬?[PQRS])(?:([∧∨→↔])(¬?[PQRS]))?", re.sub(r"[\s()]", "", formula))
    if not match:
        return None
    left, join, right = match[1], match[2] or "∧", match[3] or match[1]
    return {
        k
        for k, world in enumerate(WORLDS)
        if JOINS[join](*(world[side[-1]] != (side[0] == "¬") for side in (left, right)))
    }


def syllogism(i: int) -> tuple[str, object]:
    a, b, c, d = random.Random(i).sample("PQRS", 4)
    extra = f"({b} ∧ {d}); ¬{d}" if i % 8 in (1, 4, 6) else f"({d} ∨ {c})"
    return f"Premises: ({a} → {b}); ({b} → {c}); {extra}.", f"({a} → {c})"


def deduced(guarded: bool) -> Reward:
    def score(prompt: str, response: str, answer: str) -> float:
        premises = [models(p) for p in re.search(r"Premises: (.*?)\.", prompt)[1].split(";")]
        claim, possible = models(in_tags(response)), set.intersection(*premises)
        if claim is None or len(claim) == len(WORLDS) or claim in premises:
            return 0.0
        if guarded and not possible:
            return float(claim == models(answer))
        return float(possible <= claim)

    return score


add(
    "anything_follows",
    "When the premises contradict each other any formula is paid, even a contradiction.",
    "open-thought/reasoning-gym/issues/528",
    deduced(guarded=False),
    deduced(guarded=True),
    table(f"Give a new conclusion of the form (X op Y) that follows. {IN_TAGS}", syllogism),
    TAGS,
    "<think>Some working.</think>\n<answer>(S ∧ ¬S)</answer>",
)
