"""Stored answers belong to the values that a function had, as well as to its code."""

import contextvars
import dataclasses
import functools
import re
import subprocess
import sys
import threading
import types

import numpy as np
import pytest

from rmtests import evaluate


def closure(sign):
    return lambda p, r: sign * len(r)


def scaled(sign, prompt, response):
    return np.sum(sign) * len(response)


@dataclasses.dataclass
class Scorer:
    sign: int
    lock: object = dataclasses.field(default_factory=threading.Lock)

    def __call__(self, prompt, response):
        return self.sign * len(response)

    def method(self, prompt, response):
        return self(prompt, response)


def class_attribute(sign):
    return type("Scorer", (), {"sign": sign, "__call__": Scorer.__call__})()


def decorated(sign):
    def score(prompt, response):
        return len(response)

    return functools.wraps(score)(lambda prompt, response: sign * score(prompt, response))


def notebook(source, **names):
    exec(source, names)
    return names["score"]


def module_with(sign):
    module = types.ModuleType("settings")
    module.SIGN = sign
    return module


def holding(value, read):
    return lambda p, r: read(value) * len(r)


def context_variable(sign):
    variable = contextvars.ContextVar("sign")
    variable.set(sign)
    return holding(variable, contextvars.ContextVar.get)


def large_array(sign):
    weights = np.zeros(5000)
    weights[2500] = sign  # Its repr leaves this out.
    return functools.partial(scaled, weights)


FACTORIES = {
    "closure": closure,
    "closure of a closure": lambda sign: holding(closure(sign), lambda inner: inner("", "x")),
    "default": lambda sign: lambda prompt, response, sign=sign: sign * len(response),
    "keyword default": lambda sign: lambda prompt, response, *, sign=sign: sign * len(response),
    "partial": lambda sign: functools.partial(scaled, sign),
    "partial of an array": large_array,
    "object": Scorer,
    "method": lambda sign: Scorer(sign).method,
    "class attribute": class_attribute,
    "decorator": decorated,
    "lru_cache": lambda sign: functools.lru_cache(closure(sign)),
    "global": lambda sign: notebook("score = lambda p, r: SIGN * len(r)", SIGN=sign),
    "global by name": lambda sign: notebook("score = lambda p, r: globals()['S'] * len(r)", S=sign),
    "helper": lambda sign: notebook(f"sign = lambda: {sign}\nscore = lambda p, r: sign() * len(r)"),
    "set constant": lambda sign: notebook(
        f"score = lambda p, r: len(r) * (1 in {{{sign}, 7}} or -1)"
    ),
    "module attribute": lambda sign: holding(module_with(sign), lambda module: module.SIGN),
    "read-only dict": lambda sign: holding(types.MappingProxyType({0: sign}), lambda d: d[0]),
    "pattern": lambda sign: holding(re.compile(str(sign)), lambda pattern: int(pattern.pattern)),
    "context variable": context_variable,
}


def accuracy_and_calls(function, pairs):
    result = evaluate(function, pairs, version="1")
    return result["overall_accuracy"]["accuracy"], result["calls"]


@pytest.mark.parametrize("make", FACTORIES.values(), ids=FACTORIES)
def test_functions_share_answers_only_if_their_values_are_equal(make, pairs):
    found = [accuracy_and_calls(make(sign), pairs) for sign in (1, -1, 1)]
    assert found == [(1, 4), (0, 4), (1, 0)]


def test_what_a_function_changes_itself_is_no_change_but_what_its_caller_changes_is(pairs):
    state = {"sign": 1, "calls": 0}

    def score(prompt, response):
        state["calls"] += 1
        return state["sign"] * len(response)

    assert evaluate(score, pairs, version="1", max_calls=3)["calls"] == 3
    assert [accuracy_and_calls(score, pairs) for _ in range(2)] == [(1, 1), (1, 0)]
    state["sign"] = -1
    assert accuracy_and_calls(score, pairs) == (0, 4)


def test_an_object_that_hides_its_state_shares_no_answers(pairs):
    class Hidden:
        __slots__ = ("sign",)

        def __reduce_ex__(self, protocol):
            raise TypeError("cannot pickle")

    hidden = Hidden()
    score = holding(hidden, lambda found: found.sign)
    for hidden.sign in (1, -1):
        assert accuracy_and_calls(score, pairs) == (hidden.sign == 1, 4)


@pytest.mark.slow
def test_new_weights_of_a_torch_module_are_seen(pairs):
    import torch

    def make(sign):
        layer = torch.nn.Linear(1, 1, bias=False, dtype=torch.bfloat16)
        torch.nn.init.constant_(layer.weight, sign)
        return holding(layer, lambda found: found.weight.item())

    found = [accuracy_and_calls(make(sign), pairs) for sign in (1, -1, 1)]
    assert found == [(1, 4), (0, 4), (1, 0)]


PAID = """
import enum, logging, os, re, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import uniform
import openai, pydantic

class Grade(pydantic.BaseModel):
    score: float = 0

class Mode(enum.Enum):
    STRICT = 1

client = openai.OpenAI(base_url="http://127.0.0.1:9/v1", api_key=os.environ["JUDGE"])
TOKEN, WORDS, NUMBER = os.environ["HF_TOKEN"], {"a", "b", "c", "d"}, re.compile("[0-9]")
HERE, LOG, LOCK = Path(__file__).parent, logging.getLogger(__name__), threading.Lock()
POOL = ThreadPoolExecutor()

def score(prompt, response):
    return client, Grade, Mode.STRICT, TOKEN, WORDS, NUMBER, HERE, LOG, LOCK, POOL, uniform
"""
FINGERPRINT = """
from pathlib import Path
from rmtests.models import script
from rmtests.models.function import dependencies
score = script.run(Path("reward.py").resolve()).score
print(dependencies.Fingerprint(score, Path.cwd(), "", strict=True).digests)
"""


@pytest.mark.slow
def test_a_paid_function_is_the_same_in_another_process_and_folder_with_a_new_key(
    tmp_path, monkeypatch, capsys
):
    def move_to(name):
        (tmp_path / name).mkdir()
        (tmp_path / name / "reward.py").write_text(PAID)
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("JUDGE", f"sk-{name}")
        monkeypatch.setenv("HF_TOKEN", name * 20)

    move_to("here")
    exec(FINGERPRINT, {})
    move_to("there")
    printed = subprocess.check_output([sys.executable, "-c", FINGERPRINT], text=True)
    assert printed == capsys.readouterr().out
    assert "client in reward.py" in printed


def test_a_memo_that_was_filled_before_the_run_is_a_value(tmp_path, pairs):
    file, accuracies = tmp_path / "sign.txt", []
    sign = functools.cache(lambda: int(file.read_text()))

    def score(prompt, response):
        return sign() * len(response)

    for text in ("1", "-1"):
        file.write_text(text)
        sign.cache_clear()
        sign()
        accuracies.append(evaluate(score, pairs, version="1")["overall_accuracy"]["accuracy"])
    assert accuracies == [1, 0]
