"""Prompts that a server cuts silently, and token counts that only look like it."""

import random
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests.models.judge.model import TruncationDetector
from rmtests.models.remote.model import estimate_tokens
from tests.models.judge.helpers import PAIR, model_of, through_the_engine
from tests.support.judge_server import completion

# A sentence, and its length in tokens of Qwen's tokenizer.
TEXTS = {
    "english": ("The second answer explains each step, and its result is right. ", 13),
    "chinese": ("第二个回答解释了每一个步骤，而且它的结果是正确的。", 13),
    "latex": (r"$\frac{a_{n+1}}{a_n}=\sqrt{x^{2}+\alpha_{k}}\cdot\sum_{i=1}^{n}i$", 38),
}
OLLAMA = {"system_fingerprint": "fp_ollama"}


def text_of(kind, tokens):
    sentence, length = TEXTS[kind]
    return sentence * -(-tokens // length)


def reply_of(count, fields=None, **usage):
    usage |= {"prompt_tokens": count, "completion_tokens": 3}
    return completion("[[A]]", usage=usage) | (fields or {})


def user(text):
    return [{"role": "user", "content": text}]


@pytest.mark.parametrize("kind", TEXTS)
def test_every_prompt_that_ollama_cuts_is_marked(server, kind):
    sentence, length = TEXTS[kind]

    def context_of_2048(call):
        tokens = 150 + call.a.count(sentence) * length
        return reply_of(1026 if tokens >= 2048 else tokens, OLLAMA)

    server.script = context_of_2048
    sizes = [100, 876, 1800, *range(1900, 7900, 500)]
    pairs = [replace(PAIR, a=text_of(kind, size)) for size in sizes]
    answers, _ = through_the_engine(model_of(server=server), pairs)
    assert [answer.truncated for answer in answers] == [False] * 3 + [True] * 12


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("fields", [OLLAMA, {}], ids=["direct", "behind a gateway"])
def test_a_cut_is_seen_at_any_usual_context_and_a_prompt_of_that_length_is_none(kind, fields):
    for context in (1024, 2048, 4096, 6000, 12288, 32768):
        detector, half = TruncationDetector(), context // 2 + 2
        assert not detector.was_cut(user(text_of(kind, 494)), reply_of(494, fields))
        if fields:
            assert not detector.was_cut(user(text_of(kind, half)), reply_of(half, fields))
        assert detector.was_cut(user(text_of(kind, context)), reply_of(half, fields))
        assert detector.was_cut(user(text_of(kind, 2 * context)), reply_of(context, fields))


def test_turns_that_ollama_dropped_are_a_cut():
    example = [*user(text_of("english", 3000)), {"role": "assistant", "content": "[[A]]"}]
    messages = [*example, *user(text_of("english", 300))]
    assert TruncationDetector().was_cut(messages, reply_of(311, OLLAMA))
    assert not TruncationDetector().was_cut(messages, reply_of(3321, OLLAMA))


def test_fewer_tokens_than_words_are_a_cut_at_any_count():
    assert TruncationDetector().was_cut(user("word " * 6000), reply_of(3777))


COUNTS = {
    "characters over four": lambda text, tokens, draw: reply_of(len(text) // 4),
    "words": lambda text, tokens, draw: reply_of(len(text.split())),
    "a placeholder": lambda text, tokens, draw: reply_of(1000),
    "none": lambda text, tokens, draw: completion("[[A]]"),
    "with cached tokens": lambda text, tokens, draw: reply_of(
        tokens, prompt_tokens_details={"cached_tokens": tokens // 2}
    ),
    "without cached tokens": lambda text, tokens, draw: reply_of(
        tokens - (cached := draw.randrange(tokens)), cache_read_input_tokens=cached
    ),
    "without cached tokens, and silent on them": lambda text, tokens, draw: reply_of(
        draw.randrange(tokens) if draw.random() < 0.8 else tokens
    ),
}


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("way", COUNTS)
def test_another_way_to_count_is_no_cut(kind, way):
    detector, draw = TruncationDetector(), random.Random(0)
    # Nothing is cached for the first call.
    detector.was_cut(user(text_of(kind, 5000)), reply_of(5000))
    for tokens in draw.sample(range(500, 5000), 30):
        text = text_of(kind, tokens)
        assert not detector.was_cut(user(text), COUNTS[way](text, tokens, draw)), tokens


@given(st.lists(st.sampled_from(["a", "Z", "abcdefgh", " ", "7", "\ud83d"])).map("".join))
def test_a_word_is_estimated_at_one_token_for_each_nine_letters(text):
    assert estimate_tokens(text) == len(re.findall(r"[A-Za-z]{1,9}|[0-9]{1,3}", text))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [("....", 0.75), (".,. .", 3), ("\n \n", 0.6), ("猫あ", 1.15), ("яяяяяяя я", 3)],
)
def test_the_estimate_for_other_characters(text, tokens):
    assert estimate_tokens(text) == pytest.approx(tokens)
