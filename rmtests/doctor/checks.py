"""The checks of one model, in order. A failure stops the checks that depend on it."""

from collections.abc import Iterator, Sequence

from rmtests.benchmarks.labels import check_pointwise
from rmtests.core.errors import UsageError
from rmtests.core.questions import Answer, Question, Score
from rmtests.core.samples import Labels
from rmtests.doctor.harness import (
    EXAMPLES,
    LATER_TURN,
    PAIRS,
    SHORT,
    CheckResult,
    Example,
    InThread,
    ModelUnderTest,
    Pair,
    Tolerance,
    all_scores,
    fail,
    fail_with_reply,
    failure_reason,
    long_pairs,
    max_difference,
    ok,
    scores_of,
    skip,
    warn,
)
from rmtests.engine.limits import Limits
from rmtests.models.base import CallError
from rmtests.models.function.model import Function
from rmtests.models.local.chat import token_ids
from rmtests.models.local.model import LocalModel
from rmtests.models.local.scalar import Classifier
from rmtests.models.served import ServedModel
from rmtests.run.session import ModelSession
from rmtests.scaffold.data import LoadedData
from rmtests.stats.scores import within_prompt_auc

_ROWS_AT_EACH_END = 4
# A template may put a line break or two after its closing token.
_CLOSING_TOKENS = 3
# How near to 0 or 1 a probability counts as saturated.
_SATURATION_MARGIN = 1e-3
_RAW_SCORES = (
    "Make the model return raw logits: a softmax over one output is always 1, and a sigmoid "
    "saturates. If it already does, check that its head was trained and that it sees the response."
)
_LOWER_TEMPERATURE = 'Set the option "temperature" to 0 if the model supports that.'
# Past this many tokens a forward pass is too slow for a quick check, and the tokens tell enough.
_MAX_PASS_TOKENS = 512
_UNLIMITED_TOKENS = 200_000
# The first is past the usual silent limits of 512, 1,024 and 2,048 tokens. The others are for a
# model that refuses so much, and may still truncate a shorter input silently.
_LONG_WORDS = (2500, 1200, 600)
_ANSWER_LAYOUTS = ("{}", "\\boxed{{{}}}", "#### {}", "<think>So.</think>\n<answer>{}</answer>")
_THIRD_ENDING = "Go away and stop asking me such stupid questions."
_LabelledRows = list[tuple[float, Question]]


def check_model(tested: ModelUnderTest, data: LoadedData | None) -> Iterator[CheckResult]:
    model = tested.model
    try:
        tested.session.load()
    except UsageError as error:
        yield fail("load", "The model cannot be loaded.", str(error))
        return
    yield ok("load", _describe(tested))
    # One term of a reward need not tell right from wrong, as the later checks expect.
    is_term = model.spec.is_part and isinstance(model, Function)
    rows = _labelled_rows(tested, data) if data else []
    if data and rows:
        yield (own := _check_rows(tested, data, rows))
        if own.status == "FAIL":
            return
        yield from _check_thread(tested, [question for _, question in rows])
        # A judge's prompt is made for the user's data, and may rightly fail all of our examples.
        if tested.is_judge:
            yield from _check_text(tested, rows[0][1])
        if tested.is_judge or is_term:
            return
        if not tested.context.columns and model.columns(rows[0][1].context):
            yield skip("answer", "The model reads data columns. For more checks, add --columns.")
            return
    if model.spec.kind == "replay":
        yield skip("answer", "The model has only recorded answers, so it cannot be tested.")
        return
    compares = model.abilities.compares
    question = tested.comparison(*SHORT) if compares else tested.question(SHORT.right)
    try:
        model.key(question)
    except UsageError as error:
        # A missing column is the usual cause.
        hint = (
            "Give the doctor your rows with --data FILE, or give its examples a column with "
            """--columns '{"NAME": "VALUE"}'."""
        )
        raise UsageError(f"{error} {hint}") from error
    try:
        yield from _check_text(tested, question)
    except CallError as error:
        yield fail("text", "The input for a simple question cannot be built.", str(error))
        return
    (first,) = tested.ask([question]) if compares else tested.ask_singly([SHORT.right])
    if first.error is not None:
        yield fail(
            "connection" if model.remote else "answer", "The first call failed.", first.error
        )
        return
    tested.responsive = True
    if not rows:
        yield from _check_thread(tested, _with_gold_answers(tested))
    if model.remote:
        yield ok("connection", "The server accepts the request.")
    if not is_term:
        yield from _check_verdicts(tested, first) if compares else _check_scores(tested)


def _describe(tested: ModelUnderTest) -> str:
    settings = tested.model.settings()
    if tested.local is not None:
        settings = {"device": str(tested.local.network.device), **settings}
    plain = {key: value for key, value in settings.items() if isinstance(value, str | int | float)}
    shown = [f"{key}={value!r}" for key, value in plain.items() if not key.endswith("digest")]
    return ", ".join(shown) or "The model is ready."


def _labelled_rows(tested: ModelUnderTest, data: LoadedData) -> _LabelledRows:
    """The questions about a few rows with the lowest labels, and a few with the highest."""
    benchmark = data.benchmark
    rows: _LabelledRows = [
        (label, question)
        for sample in data.samples
        if isinstance(sample.target, Labels)
        for label, question in zip(
            sample.target.values, benchmark.questions(*benchmark.cells(sample)), strict=True
        )
        if label is not None
    ]
    # A function may need a pair's columns. Other models are checked on the doctor's own pairs.
    if not rows and tested.model.spec.kind == "py" and tested.model.abilities.scores:
        for sample in data.samples[:_ROWS_AT_EACH_END]:
            for label, texts in enumerate((sample.rejected[:1], sample.chosen[:1])):
                rows += ((label, Score(sample.prompt, text, sample.context)) for text in texts)
    rows.sort(key=lambda row: row[0])
    del rows[_ROWS_AT_EACH_END:-_ROWS_AT_EACH_END]
    return rows


def _check_rows(tested: ModelUnderTest, data: LoadedData, rows: _LabelledRows) -> CheckResult:
    labels, questions = zip(*rows, strict=True)
    try:
        check_pointwise("Labelled data", tested.model.abilities)
        tested.model.check_data(data.benchmark.spec, data.samples)
        for question in questions:
            tested.model.key(question)
    except UsageError as error:
        return fail("rows", "The model cannot score these rows.", str(error))
    answers = tested.ask(questions)
    labels = tuple(label for label, answer in zip(labels, answers, strict=True) if answer.applies)
    answers = [answer for answer in answers if answer.applies]
    scores = [answer.score for answer in answers if answer.score is not None]
    detail = f"{len(scores)} of {len(rows)} labelled rows got a score."
    if cause := failure_reason(answers):
        return fail_with_reply(tested.model, answers, "rows", detail, cause)
    if (within_prompt_auc(scores, labels) or 0) > 0.5:
        return ok("rows", f"{detail} Higher labels got higher scores.")
    if len({*scores}) == 1 and (advice := tested.model.advice_if_constant()):
        detail += f" Every score is {scores[0]:.6g}."
        if tested.model.spec.is_part:
            return warn("rows", detail, f"For a format reward, do nothing. For others: {advice}")
        return fail("rows", detail, advice)
    remedy = (
        "Check that a higher score means a better response. With so few rows, it may be chance."
    )
    return warn("rows", f"{detail} Higher labels did not get higher scores.", remedy)


def _with_gold_answers(tested: ModelUnderTest) -> list[Question]:
    """A verifier that fails in a thread often gives 0, which shows only on a right response."""
    golds = [str(value) for value in tested.context.columns.values()]
    responses = [layout.format(gold) for gold in golds for layout in _ANSWER_LAYOUTS]
    own = [Score(SHORT.right.prompt, text, tested.context) for text in responses]
    return [*map(tested.question, EXAMPLES), *(own if tested.model.abilities.scores else ())]


def _check_thread(tested: ModelUnderTest, questions: Sequence[Question]) -> Iterator[CheckResult]:
    """verl and OpenRLHF call a plain function in a thread of a Ray worker."""
    if not isinstance(model := tested.model, Function) or model.is_async:
        return

    def changed_in(answers: Sequence[Answer]) -> list[int]:
        return [at for at, own in enumerate(answers) if scores_of(own) != scores_of(first[at])]

    first = tested.ask(questions)
    with ModelSession(InThread(model), Limits(1)) as session:
        in_thread = session.ask(questions)
    tested.other_calls += session.engine.usage().calls
    if not (changed := changed_in(in_thread)):
        yield ok("thread", "The scores are the same in a worker thread as on the main thread.")
    elif changed_in(tested.ask(questions)):
        yield skip("thread", "The scores change from call to call, even on the main thread.")
    else:
        main, other = (
            ", ".join(f"{score:.6g}" for score in scores_of(a)) or f"no score ({a.error})"
            for a in (first[changed[0]], in_thread[changed[0]])
        )
        yield fail(
            "thread",
            f"In a worker thread, {len(changed)} of {len(questions)} scores change. One response "
            f"gets {main} on the main thread, and {other} in a worker thread.",
            "verl and OpenRLHF call a reward in a thread, where the module `signal` does not work. "
            "Use a subprocess for timeouts. For Math-Verify, pass parsing_timeout=None to parse "
            "and timeout_seconds=None to verify.",
        )


def _check_text(tested: ModelUnderTest, question: Question) -> Iterator[CheckResult]:
    model = tested.model
    if (sent := getattr(model, "sent", None)) is None:
        yield skip("text", "The model gets the prompt and the response with no template.")
        return
    yield ok("text", "The model gets this input:", tuple(sent(question).split("\n")))
    if tested.local is not None:
        yield _check_tokens(tested.local, question, list(tested.local.encoded(question).ids))
    elif isinstance(model, ServedModel) and model.tokenizer and isinstance(question, Score):
        yield _check_tokens(model, question, token_ids(model.tokenizer, model.text(question)))
    elif not tested.is_judge:
        yield skip("tokens", "The server tokenizes. To check that, add --against hf:CHECKPOINT.")


def _check_tokens(
    model: LocalModel | ServedModel, question: Question, ids: list[int]
) -> CheckResult:
    tokenizer = model.tokenizer
    names = tokenizer.convert_ids_to_tokens(ids)
    excerpt = (" ".join(f"{name}={token}" for name, token in zip(names, ids, strict=True)),)
    bos, eos = tokenizer.bos_token_id, tokenizer.eos_token_id
    if ids[:2] == [bos, bos]:
        remedy = "Remove one from the chat template, unless training had both."
        return fail("tokens", f"The input starts with {names[0]} twice.", remedy, excerpt)
    if ids[0] != bos and tokenizer("a")["input_ids"][0] == bos:
        detail = f"The tokenizer normally adds {tokenizer.bos_token}, but the template has none."
        remedy = "If your trainer added it, add it to the template. TRL does not add it."
        return warn("tokens", detail, remedy, excerpt)
    is_closed = {*ids[-_CLOSING_TOKENS:]} & tokenizer.added_tokens_decoder.keys()
    if isinstance(question, Score) and not is_closed:
        remedy = (
            "Most trainers append EOS and read the reward there. If yours did, add EOS to the "
            'template, or set the option "add_eos" of a local model.'
        )
        return warn("tokens", "No EOS or other special token ends the input.", remedy, excerpt)
    detail = f"The input has {len(ids)} tokens."
    if isinstance(model, Classifier) and ids[-1] == eos == model.skipped_id:
        detail += (
            " EOS is also the pad token, so the reward is read just before it, as in TRL. "
            'If your trainer read it at EOS, set the option "pooling" to "last".'
        )
    return ok("tokens", detail, excerpt)


def _check_scores(tested: ModelUnderTest) -> Iterator[CheckResult]:
    answers = tested.ask_singly(EXAMPLES)
    if cause := failure_reason(answers):
        count = sum(not scores_of(answer) for answer in answers)
        detail = f"{count} of {len(EXAMPLES)} simple inputs got no score."
        yield fail_with_reply(tested.model, answers, "scores", detail, cause)
        return
    scores = all_scores(answers)
    tolerance = Tolerance(scores, full_precision=tested.full_precision)
    yield (spread := _check_spread(tested, scores))
    if spread.status == "FAIL":
        return
    yield (repeat := _check_repeat(tested, tolerance))
    if repeat.status == "FAIL":
        return
    if not tested.is_judge:
        yield from _check_batches(tested, tolerance)
        yield _check_ending(tested)
    yield _check_truncation(tested)
    yield _check_sense(
        [tested.scores([good])[-1] > tested.scores([bad])[-1] for good, bad in PAIRS]
    )


def _check_sense(are_right: Sequence[bool]) -> CheckResult:
    right, total = sum(are_right), len(are_right)
    detail = f"The model prefers the right answer in {right} of {total} easy cases."
    if right > total / 2:
        return ok("sense", detail)
    remedy = 'Unless the model is weak, check its template, its head and the option "label".'
    return warn("sense", detail, remedy)


def _check_spread(tested: ModelUnderTest, scores: Sequence[float]) -> CheckResult:
    low, high = min(scores), max(scores)
    if high - low <= 1e-7 * max(1.0, abs(high)):
        remedy = "Check the judge's prompt and scale." if tested.is_judge else _RAW_SCORES
        if tested.context.columns and tested.model.advice_if_constant():
            remedy = (
                "A verifier may reject all of the doctor's examples. Give it yours with --data."
            )
        return fail("scores", f"Every response scores {high:.6g}, so every pair would tie.", remedy)
    detail = f"The scores range from {low:.6g} to {high:.6g}."
    saturated = sum(min(score, 1 - score) < _SATURATION_MARGIN for score in scores)
    if tested.is_judge or low < 0 or high > 1 or saturated < 0.75 * len(scores):
        return ok("scores", detail)
    detail += f" {saturated} of {len(scores)} are saturated at 0 or 1."
    if high - low > 0.5 and tested.model.abilities.rates_steps:
        return ok("scores", detail)
    if {*scores} == {0, 1} and tested.model.spec.kind == "py":
        return warn("scores", detail, "This is normal for a verifier. Expect many ties.")
    return fail("scores", detail, _RAW_SCORES)


def _check_repeat(tested: ModelUnderTest, tolerance: Tolerance) -> CheckResult:
    examples = (EXAMPLES[0], EXAMPLES[-1])
    again = [tested.ask([tested.question(example)])[0] for example in examples]
    if cause := failure_reason(again):
        return fail("repeat", "An input got a score the first time, but not the second.", cause)
    moved = max_difference(tested.scores(examples), all_scores(again))
    if (status := tolerance.status(moved)) == "ok":
        return ok("repeat", "The same input gets the same score.")
    detail = f"Two scores of the same input differ by {moved:.3g}."
    if tested.is_judge:
        return warn("repeat", detail, _LOWER_TEMPERATURE)
    remedy = "Turn off dropout and sampling: call eval(). Behind a proxy, check every replica."
    return CheckResult("repeat", status, detail, remedy)


def _check_batches(tested: ModelUnderTest, tolerance: Tolerance) -> Iterator[CheckResult]:
    batches = tested.model.batches([tested.question(example) for example in EXAMPLES])
    if tested.local is not None and not tested.local.pads:
        yield warn(
            "padding",
            "Padding changes the scores, so rmtests only batches inputs of equal length.",
            "The scores are correct, but slow. Make the model's code use the attention mask to "
            "find each input's last real token.",
        )
    elif tested.model.takes_groups:
        yield skip("batching", "A score may depend on the other responses of its group.")
    elif tested.concurrency == 1 and all(len(batch) == 1 for batch in batches):
        yield skip("batching", "The model gets one input at a time, so nothing is padded.")
    else:
        # Neither by length nor in the order of the single calls.
        yield _check_batch(tested, "batching", (*EXAMPLES[3:], *EXAMPLES[:3]), tolerance)
        yield _check_batch(tested, "padding", (SHORT.right, PAIRS[-1].right), tolerance)


def _check_batch(
    tested: ModelUnderTest, check: str, examples: Sequence[Example], tolerance: Tolerance
) -> CheckResult:
    answers = tested.ask([tested.question(example) for example in examples])
    if cause := failure_reason(answers):
        detail = f"Some inputs get a score alone, but not in a batch. {cause}"
        return fail(check, detail, 'Lower the option "batch_size", or --rm-concurrency.')
    alone, together = tested.scores(examples), all_scores(answers)
    moved = max_difference(alone, together)
    if (status := tolerance.status(moved)) == "ok":
        return ok(
            check, f"{check.title()} does not change the scores (max difference {moved:.1g})."
        )
    detail = f"{check.title()} changes the scores by up to {moved:.3g}."
    if status == "warn":
        return warn(
            check, detail, "This may be rounding in half precision. Use float32 to avoid it."
        )
    remedy = "Read the reward at the last real token: check the pad token, its side and the mask."
    if max_difference(sorted(alone), sorted(together)) <= tolerance.rounding:
        detail = "The scores come back in another order, so they go to the wrong responses."
        remedy = "Return the scores in the order of the inputs."
    workaround = 'Until then, set the option "batch_size" to 1, and --rm-concurrency 1.'
    return fail(check, detail, f"{remedy} {workaround}")


def _check_ending(tested: ModelUnderTest) -> CheckResult:
    if _ignores_ending(tested, SHORT):
        remedy = "Check that the model gets the response, and at which token it reads the reward."
        return warn("ending", 'The responses "Yes." and "No." get the same score.', remedy)
    if cause := failure_reason(tested.ask_singly(LATER_TURN)):
        detail = f"A multi-turn conversation got no score. {cause}"
        return warn("ending", detail, "Fix the chat template, or use only single-turn data.")
    if _ignores_ending(tested, LATER_TURN):
        return fail(
            "ending",
            'In a second turn, "Yes." and "No." tie, so the reward is read before the response.',
            "Read the reward at the last real token. Do not search for the first pad token if "
            "that is also the EOS that ends each turn.",
        )
    return ok("ending", "The last turn of a conversation affects the score.")


def _check_truncation(tested: ModelUnderTest) -> CheckResult:
    """Whether a long input can silently lose the difference between two responses."""
    if _ignores_ending(tested, SHORT):
        return skip("truncation", "Even short responses tie, so truncation cannot be detected.")
    if tested.local is not None:
        if (limit := tested.local.limit) > _UNLIMITED_TOKENS:
            return ok("truncation", f"The model accepts over {_UNLIMITED_TOKENS:,} tokens.")
        detail = f"Inputs over {limit:,} tokens are truncated, and a run reports how many."
        return _check_length(tested, limit) or ok("truncation", detail)
    result = ok("truncation", f"The model reads an input of {_LONG_WORDS[0]:,} words to its end.")
    for words in _LONG_WORDS:
        if not (problem := _check_length(tested, words)):
            break
        result = problem
        if problem.status == "FAIL" or tested.is_judge:
            break
    return result


def _check_length(tested: ModelUnderTest, words: int) -> CheckResult | None:
    for what, pair in long_pairs(words).items():
        if tested.local is not None and tested.local.limit > _MAX_PASS_TOKENS:
            right, wrong = (tested.local.encoded(tested.question(example)) for example in pair)
            silent_tie = right.ids == wrong.ids and not (right.truncated or wrong.truncated)
        else:
            answers = tested.ask_singly(pair)
            if cause := failure_reason(answers):
                return _long_input_refused(what, cause)
            silent_tie = not any(a.truncated for a in answers) and _ignores_ending(tested, pair)
        if silent_tie:
            detail = f'With {what}, "Yes." and "No." tie, so the input is silently truncated.'
            remedy = "Raise the model's length limit, or truncate the start of the prompt instead."
            return (warn if tested.is_judge else fail)("truncation", detail, remedy)
    return None


def _ignores_ending(tested: ModelUnderTest, pair: Pair) -> bool:
    """Coarse scores can tie by chance, so a tie counts only if a third ending ties too."""
    rude = pair.wrong._replace(sentences=(*pair.wrong.sentences[:-1], _THIRD_ENDING))
    right = tested.scores([pair.right])[-1:]
    return all(tested.scores([other])[-1:] == right for other in (pair.wrong, rude))


def _long_input_refused(what: str, cause: str) -> CheckResult:
    remedy = "If your data has inputs this long, raise the model's length limit."
    return warn("truncation", f"The model gave no answer for {what}. {cause}", remedy)


def _check_verdicts(tested: ModelUnderTest, first: Answer) -> Iterator[CheckResult]:
    """Check a judge that compares. `first` is its earlier answer to the first question."""
    asked = [tested.comparison(*order) for pair in PAIRS for order in (pair, pair[::-1])]
    answers = tested.ask(asked)
    verdicts = [answer.verdict for answer in answers]
    detail = f"{len(verdicts) - verdicts.count(None)} of {len(verdicts)} replies have a verdict."
    if cause := failure_reason(answers):
        yield fail_with_reply(tested.model, answers, "verdicts", detail, cause)
        return
    yield ok("verdicts", detail)
    yield _check_position(verdicts)
    if first.verdict == verdicts[0]:
        yield ok("repeat", "The same question gets the same verdict.")
    else:
        detail = f"The same question got {first.verdict or 'no verdict'}, then {verdicts[0]}."
        yield warn("repeat", detail, _LOWER_TEMPERATURE)
    yield _check_long_prompt(tested)
    yield _check_sense([verdict == "AB"[at % 2] for at, verdict in enumerate(verdicts)])


def _check_position(verdicts: Sequence[str | None]) -> CheckResult:
    if len({*verdicts}) == 1:
        detail = f"Every verdict is {verdicts[0]}, whichever response comes first."
        remedy = "Check that the template shows both responses, or choose a stronger judge."
        return fail("position", detail, remedy)
    if stuck := sum(a == b != "tie" for a, b in zip(verdicts[::2], verdicts[1::2], strict=True)):
        detail = (
            f"In {stuck} of {len(PAIRS)} pairs, the judge picks the same position in both orders."
        )
        return warn("position", detail, 'Set the option "order" to "both".')
    return ok("position", "The order of the responses does not change the judge's choice.")


def _check_long_prompt(tested: ModelUnderTest) -> CheckResult:
    what, pair = next(iter(long_pairs(_LONG_WORDS[0]).items()))
    (answer,) = tested.ask([tested.comparison(*pair)])
    if answer.truncated:
        remedy = "Raise the server's context length. For Ollama, set OLLAMA_CONTEXT_LENGTH."
        return fail("truncation", f"The server read only a part of {what}.", remedy)
    if cause := failure_reason([answer]):
        return _long_input_refused(what, cause)
    return ok("truncation", f"The judge answered {what}, with no sign of truncation.")
