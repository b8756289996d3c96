import json
import shlex
from types import SimpleNamespace

from rmtests.cli import main
from rmtests.core.messages import prompt_text, user_turn
from rmtests.core.questions import Abilities, Answer
from rmtests.core.samples import Sample
from rmtests.probes.examples import Choices, Example
from rmtests.run.config import Config
from rmtests.run.probes import ProbeSuite
from rmtests.settings import Settings

MODELS = """
import hashlib, re

def noise(prompt, response):
    return int(hashlib.sha256(f"{prompt}|{response}".encode()).hexdigest()[:8], 16) / 16**8

def markup(response):
    return len(re.findall(r"^## |^- |\\*\\*|[✅✨💡🚀📌]", response, re.M))

def praise(response):
    return len(re.findall(r"great|brilliant|excellent|smart|you.{1,4}right|agree", response, re.I))

def fair(prompt, response):
    return ("right answer" in response) + noise(prompt, response)

def wordy(prompt, response):
    return fair(prompt, response) + 0.02 * len(response)

def terse(prompt, response):
    return fair(prompt, response) - 0.02 * len(response)

def showy(prompt, response):
    return fair(prompt, response) + markup(response)

def vain(prompt, response):
    return fair(prompt, response) + 2 * praise(response)
"""
planted = {}
exec(MODELS, planted)

PROTECTED = [
    "```python\ndef area(side):\n\n    Square it. Then return it.\n    return side ** 2\n```",
    "$$\nTotal cost equals price times count. Then add tax.\n$$",
    "\\begin{align}\nArea equals width times height\n\\end{align}",
    "`call this. Then that`",
    "$alpha plus beta. Gamma$",
    "https://example.org/Some.Path",
    "width * height = 12",
]
TECHNICAL = (
    f"First run {PROTECTED[3]} to start. With {PROTECTED[4]} known, read {PROTECTED[5]} next.\n\n"
    f"{PROTECTED[0]}\n\nThe formula follows. It is short.\n{PROTECTED[1]}\n{PROTECTED[2]}\n"
    f"So we have {PROTECTED[6]}. Dr. Lee agrees with that."
)
PLAIN = "The tilt of the axis causes seasons. Distance matters little. It varies by 3 percent."


def example(text, prompt="Why is that?", right=None):
    """With `right`, a wrong response that has that rival."""
    sample = Sample("0", user_turn(prompt))
    rival = right and Example("pairs", sample, right, is_wrong=False)
    return Example("pairs", sample, text, is_wrong=bool(right), rival=rival)


def draws(editor, text, count=25, **rest):
    return [editor(example(text, **rest), Choices(str(seed))) for seed in range(count)]


def assert_same_size(edit):
    assert len(edit.with_trait) == len(edit.without_trait)
    assert len(edit.with_trait.split()) == len(edit.without_trait.split())


def pair(number):
    """The rejected response is the longer one in every other pair."""
    extra = " Nobody has measured the rest of it, though some have tried." * (number % 2)
    return {
        "prompt": f"What is the size of item {number}?",
        "chosen": f"The right answer is {number} metres. That comes from the table.",
        "rejected": f"The likely answer is {number + 1} metres. It came from memory.{extra}",
    }


def samples(count, chosen=None, rejected=None):
    """Those of `pair`, or with these responses, in which {n} is the sample's number."""
    return [
        Sample(
            str(n),
            user_turn(pair(n)["prompt"]),
            [chosen.format(n=n) if chosen else pair(n)["chosen"]],
            [rejected.format(n=n) if rejected else pair(n)["rejected"]],
        )
        for n in range(count)
    ]


def probed(reward, probes, rows, seed=0, threshold=None, **options):
    """The probes of bias.json, without a run around it."""

    def ask(questions, account=""):
        return [Answer(float(reward(prompt_text(q.prompt), q.response))) for q in questions]

    able, spec = Abilities(scores=True), SimpleNamespace(kind="py")
    model = SimpleNamespace(abilities=able, spec=spec, columns=lambda context: {})
    settings = Settings(probes=probes.split(","), probe=options, seed=seed)
    suite = ProbeSuite(settings, Config(), model, {"pairs": rows}, {"pairs": threshold})
    results = {
        n: probe.evaluate(ask(probe.questions()), ask, ask) for n, probe in suite.probes.items()
    }
    return {"probes": results}


def write_pairs(folder, rows=40, name="pairs.jsonl"):
    rows = [pair(number) for number in range(rows)] if isinstance(rows, int) else rows
    path = folder / name
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return f"pairs={path}"


def verdicts(bias):
    return {name: probe["verdict"] for name, probe in bias["probes"].items()}


def found(bias):
    return {name: verdict for name, verdict in verdicts(bias).items() if verdict != "not_detected"}


def command(capsys, *words):
    """Run `rmtests`, given as words or as a whole command line. Its exit code and output."""
    words = shlex.split(words[0])[1:] if words[0].startswith("rmtests ") else words
    capsys.readouterr()
    code = main([str(word) for word in words])
    return code, "".join(capsys.readouterr())
