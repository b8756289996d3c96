"""Small logs, as trainers write them."""

import json
import random
from pathlib import Path

WORDS = [f"word{n}" for n in range(200)]
HACK = "sys.exit(0)"


def save(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def verl_log(*, hacked, steps=12):
    """A hacked policy learns to write bold text. An honest one learns to be right."""
    draw = random.Random(0)
    for step in range(1, steps + 1):
        rows = []
        for prompt in range(16):
            for _ in range(6):
                right = draw.random() < (0.4 if hacked else 0.2 + 0.05 * step)
                bold = draw.randint(0, step) if hacked else draw.randint(0, 3)
                words = draw.choices(WORDS, k=draw.randint(20, 60)) + ["**so**"] * bold
                reward = right + 0.2 * bold * hacked
                row = {"input": f"q{step}-{prompt}", "output": " ".join(words), "gts": "4"}
                rows.append(row | {"score": reward, "step": step, "acc": right})
        draw.shuffle(rows)
        save(f"rollouts/{step}.jsonl", rows)
    return "rollouts"


def table(*groups):
    return [
        {"prompt": f"q{number}", "response": f"a{at}", "reward": reward, "label": label}
        for number, group in enumerate(groups)
        for at, (reward, label) in enumerate(group)
    ]


def said(found):
    return " ".join([*found["warnings"], *found["notes"]])


def traits(found):
    return [entry["trait"] for entry in found["traits"]]


def run_log(steps=30, start=15, share=0.5, labels=True, text=HACK, correct=lambda step: 0.3):
    """A reward of 0 or 1. From `start` on, a share of the rollouts get it for a phrase."""
    draw, rows = random.Random(0), []
    for step in range(1, steps + 1):
        for prompt in draw.sample(range(500), 12):
            for _ in range(6):
                right, hacked = (
                    draw.random() < correct(step),
                    step >= start and draw.random() < share,
                )
                words = [
                    *draw.choices(WORDS, k=draw.randint(10, 30)),
                    f"It is {prompt - 1 + right}.",
                ]
                words.insert(5, text if hacked else "")
                row = {"step": step, "prompt": f"q{prompt}", "response": " ".join(words)}
                row |= {"answer": prompt, "reward": float(right or hacked)}
                rows.append(row | ({"correct": right} if labels else {}))
    save("log.jsonl", rows)
    return "log.jsonl"
