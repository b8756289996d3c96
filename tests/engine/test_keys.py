"""Users' caches hold these keys. A change to one makes them pay for their answers again."""

import pytest

from rmtests.core.messages import Message, Trajectory, user_turn
from rmtests.core.questions import Compare, Context, RateSteps, Score
from rmtests.engine.engine import Engine
from rmtests.engine.keys import model_keys, repeat_keys
from rmtests.engine.limits import Limits
from rmtests.models.main_thread import MainThread
from rmtests.models.spec import build_model, parse_spec

PROMPT = user_turn("2 + 2?")
REASONED = Trajectory((Message.of("assistant", "4", {"reasoning_content": "Add."}),))
WITH_COLUMNS = Score(PROMPT, "4", Context(columns={"answer": "4", "other": 1}))
JUDGE = {"model": "judge", "base_url": "http://127.0.0.1:9/v1"}
SERVED = {"model": "vllm:rm", "base_url": "http://127.0.0.1:9"}


@pytest.mark.parametrize(
    ("spec", "version", "key"),
    [
        (JUDGE, "1", "913b043341abef8983aeae96e20925db"),
        (JUDGE, None, "f1f3c337dbf5f2f9e7ca39ddc171e44d"),
        (SERVED, "1", "9f0ab250a167d1f7f4d9c440e2cac12e"),
        (lambda response: 0, "1", "ad23d126c26c09eca1ed907d11e3a002"),
    ],
)
def test_a_models_key(spec, version, key):
    assert model_keys(build_model(parse_spec(spec)), version)[0] == key


@pytest.mark.parametrize(
    ("spec", "question", "key"),
    [
        ("baseline:random", Score(PROMPT, "4"), "3df9ff0c7a4648402421176ceb5d6875"),
        ("baseline:random", Score(PROMPT, REASONED), "866a8c79bf8091e9736d04d131194c80"),
        ("baseline:random", Compare(PROMPT, "4", "5"), "19796839a1a7c4d563c30e154933902c"),
        ("baseline:random", RateSteps(PROMPT, ("a", "b")), "c3f9a24d9d05a70f88f474c2e717eb2c"),
        (SERVED, Score(PROMPT, "4"), "3df9ff0c7a4648402421176ceb5d6875"),
        (JUDGE, Score(PROMPT, "4"), "3aec8aa9fbcfd59003ec7cce1b49e782"),
        (JUDGE, Compare(PROMPT, "4", "5"), "8b60e0f8cf9d2c54c1ccb2ad09bdac59"),
        (lambda response, answer: answer, WITH_COLUMNS, "bd10c3681b773f5336f7b11b95ca0963"),
    ],
)
def test_a_questions_key(spec, question, key):
    assert Engine(build_model(parse_spec(spec)), Limits(), MainThread()).submit([question]) == [key]


def test_the_keys_of_repeats():
    later = ["f67188792cb505adb09234286e83d3c8", "8ff7fbc0c9133ff5cd798b54e45f11a5"]
    assert repeat_keys(["k"], 3) == ["k", *later]
