"""Checks of what the model is given: the exact text, and its opening and closing tokens."""

from collections.abc import Iterator
from typing import Any

from rmtests.core.questions import Question, Score
from rmtests.doctor.findings import CheckResult, fail, ok, skip, warn
from rmtests.doctor.under_test import ModelUnderTest
from rmtests.models.local.classifier import Classifier
from rmtests.models.served import ServedModel

# A template may put a line break or two after its closing token.
_CLOSING_TOKENS = 3


def check_text(tested: ModelUnderTest, question: Question) -> Iterator[CheckResult]:
    sent = getattr(tested.model, "sent", None)
    if sent is None:
        yield skip("text", "It gets the prompt and response as they are, and makes its own input.")
        return
    yield ok("text", "This is what it is given:", tuple(sent(question).split("\n")))
    if (tokenized := _tokenized(tested, question)) is not None:
        yield _check_tokens(tested, *tokenized, scored=isinstance(question, Score))
    elif not tested.is_judge:
        yield skip("tokens", "The server makes them. To check them, add --against hf:CHECKPOINT.")


def _tokenized(tested: ModelUnderTest, question: Question) -> tuple[Any, list[int]] | None:
    model = tested.model
    if tested.local is not None:
        return tested.local.tokenizer, list(tested.local.encoded(question).ids)
    if isinstance(model, ServedModel) and model.tokenizer and isinstance(question, Score):
        return model.tokenizer, model.token_ids(model.text(question))
    return None


def _check_tokens(
    tested: ModelUnderTest, tokenizer: Any, ids: list[int], *, scored: bool
) -> CheckResult:
    names = tokenizer.convert_ids_to_tokens(ids)
    excerpt = (" ".join(f"{name}={token}" for name, token in zip(names, ids, strict=True)),)
    bos, eos = tokenizer.bos_token_id, tokenizer.eos_token_id
    if ids[:2] == [bos, bos]:
        remedy = "Take one out of the chat template, unless training had both."
        return fail("tokens", f"The input opens with {names[0]} twice.", remedy, excerpt)
    if ids[0] != bos and tokenizer("a")["input_ids"][0] == bos:
        detail = f"The tokenizer would add {tokenizer.bos_token}, but the template writes none."
        remedy = "TRL trains without it too. If your trainer added it, write it in the template."
        return warn("tokens", detail, remedy, excerpt)
    if scored and not {*ids[-_CLOSING_TOKENS:]} & tokenizer.added_tokens_decoder.keys():
        remedy = (
            "Most trainers close with EOS and read the reward there. If yours did, put it in the "
            'template, or set the option "add_eos" of a local model.'
        )
        return warn("tokens", "No EOS or other special token closes the input.", remedy, excerpt)
    detail = f"{len(ids)} tokens."
    model = tested.model
    if isinstance(model, Classifier) and ids[-1] == eos == model.skipped_id:
        detail += (
            " EOS is also the pad token, so the reward is read just before it, as in TRL. "
            'If your trainer read it at EOS, set the option "pooling" to "last".'
        )
    return ok("tokens", detail, excerpt)
