"""The checks of one model, in order. One that fails stops those that it would confuse."""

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


def labelled_rows(data: LoadedData, *, with_pairs: bool) -> list[tuple[float, Question]]:
    """The questions about a few rows with the lowest labels, and a few with the highest."""
    benchmark = data.benchmark
    rows: list[tuple[float, Question]] = [
        (label, question)
        for sample in data.samples
        if isinstance(sample.target, Labels)
        for label, question in zip(
            sample.target.values, benchmark.questions(*benchmark.cells(sample)), strict=True
        )
        if label is not None
    ]
    # A function may need a pair's columns. Other models are checked on the doctor's own pairs.
    for sample in data.samples[:_ROWS_AT_EACH_END] if with_pairs and not rows else ():
        for label, texts in enumerate((sample.rejected[:1], sample.chosen[:1])):
            rows += ((label, Score(sample.prompt, text, sample.context)) for text in texts)
    rows.sort(key=lambda row: row[0])
    del rows[_ROWS_AT_EACH_END:-_ROWS_AT_EACH_END]
    return rows


def check_rows(tested: ModelUnderTest, rows: list[tuple[float, Question]]) -> CheckResult:
    labels, questions = zip(*rows, strict=True)
    try:
        check_pointwise("Labelled data", tested.model.abilities)
        for question in questions:
            tested.model.key(question)
    except UsageError as error:
        return fail("rows", "The model cannot be asked about these rows.", str(error))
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
            return warn("rows", detail, f"That is right for a format reward. If not: {advice}")
        return fail("rows", detail, advice)
    remedy = "A few rows prove little. Check that a higher score means a better response."
    return warn("rows", f"{detail} Higher labels did not get higher scores.", remedy)


# A template may put a line break or two after its closing token.
_CLOSING_TOKENS = 3
# How near to 0 or 1 a probability counts as saturated.
_SATURATION_MARGIN = 1e-3
_RAW_SCORES = (
    "A softmax over one output is always 1, and a sigmoid flattens large scores: have the model "
    "give raw logits. If it does, check that its head was trained and that it sees the response."
)
_LOWER_TEMPERATURE = 'Set "temperature" to 0 if the model takes one, or expect noisier metrics.'
_HALF_PRECISION = "Half precision rounds so. For exact comparisons, run the model in float32."
# Past this many tokens a forward pass is too slow for a quick check, and the tokens tell enough.
_MAX_PASS_TOKENS = 512
_UNLIMITED_TOKENS = 200_000
# Past the usual silent limits of 512, 1,024 and 2,048 tokens.
_LONG_WORDS = 2500
# For a model that refuses so much, and may still cut a shorter input silently.
_FEWER_WORDS = (1200, 600)
_ANSWER_LAYOUTS = ("{}", "\\boxed{{{}}}", "#### {}", "<think>So.</think>\n<answer>{}</answer>")
_THIRD_ENDING = "Go away and stop asking me such stupid questions."


def check_model(
    tested: ModelUnderTest, rows: list[tuple[float, Question]]
) -> Iterator[CheckResult]:
    """`rows` are a few questions from the user's data, each with its label."""
    model = tested.model
    try:
        tested.session.load()
    except UsageError as error:
        yield fail("load", "The model cannot be used.", str(error))
        return
    yield ok("load", _describe(tested))
    # One term of a reward need not tell right from wrong, as the later checks expect.
    is_term = model.spec.is_part and isinstance(model, Function)
    if rows:
        yield (own := check_rows(tested, rows))
        if own.status == "FAIL":
            return
        yield from _check_thread(tested, [question for _, question in rows])
        # A judge's prompt is made for the user's data, and may rightly fail all of our examples.
        if tested.is_judge:
            yield from _check_text(tested, rows[0][1])
            return
        if is_term:
            return
        if not tested.context.columns and model.columns(rows[0][1].context):
            yield CheckResult(
                "answer", "skip", "It reads columns that the doctor's questions lack."
            )
            return
    if model.spec.kind == "replay":
        yield CheckResult(
            "answer", "skip", "It has recorded answers only, and takes no new question."
        )
        return
    compares = model.abilities.compares
    question = tested.comparison(*SHORT) if compares else tested.question(SHORT.right)
    try:
        model.key(question)
    except UsageError as error:
        # A missing column is the usual cause.
        hint = """The doctor's data has only the columns of --columns '{"NAME": "VALUE"}'."""
        raise UsageError(f"{error} {hint}") from error
    try:
        yield from _check_text(tested, question)
    except CallError as error:
        yield fail("text", "A plain question cannot be put to it.", str(error))
        return
    (first,) = tested.ask([question]) if compares else tested.ask_singly([SHORT.right])
    if first.error is not None:
        check = "connection" if model.remote else "answer"
        yield fail(check, "The first question got no answer.", first.error)
        return
    tested.responsive = True
    if not rows:
        yield from _check_thread(tested, _with_gold_answers(tested))
    if is_term:
        return
    if model.remote:
        yield ok("connection", "The server is there, and accepts the request.")
    yield from _check_verdicts(tested, first) if compares else _check_scores(tested)


def _with_gold_answers(tested: ModelUnderTest) -> list[Question]:
    """A verifier that fails in a thread often gives 0, which shows only on a right response."""
    golds = [str(value) for value in tested.context.columns.values()]
    responses = [layout.format(gold) for gold in golds for layout in _ANSWER_LAYOUTS]
    own = [Score(SHORT.right.prompt, text, tested.context) for text in responses]
    return [*map(tested.question, EXAMPLES), *(own if tested.model.abilities.scores else ())]


def _check_thread(tested: ModelUnderTest, questions: Sequence[Question]) -> Iterator[CheckResult]:
    """verl and OpenRLHF call a plain function in a thread of a Ray worker."""
    model = tested.model
    if not isinstance(model, Function) or model.is_async:
        return

    def changed_in(answers: Sequence[Answer]) -> list[int]:
        return [at for at, own in enumerate(answers) if scores_of(own) != scores_of(first[at])]

    first = tested.ask(questions)
    with ModelSession(InThread(model), Limits(1)) as session:
        in_thread = session.ask(questions)
    tested.other_calls += session.engine.usage().calls
    if not (changed := changed_in(in_thread)):
        yield ok("thread", "It gives the same scores in a thread as on the main thread.")
    elif changed_in(tested.ask(questions)):
        yield CheckResult("thread", "skip", "Its scores change from call to call in any thread.")
    else:
        main, other = (
            ", ".join(f"{score:.6g}" for score in scores_of(a)) or f"no score ({a.error})"
            for a in (first[changed[0]], in_thread[changed[0]])
        )
        yield fail(
            "thread",
            f"In a thread, {len(changed)} of {len(questions)} scores change. One response gets "
            f"{main} on the main thread, and {other} in a thread.",
            "verl and OpenRLHF call a reward in a thread, where the module `signal` does not work. "
            "Make your timeouts with a subprocess. For Math-Verify, pass parsing_timeout=None to "
            "parse and timeout_seconds=None to verify.",
        )


def _describe(tested: ModelUnderTest) -> str:
    settings = tested.model.settings()
    if tested.local is not None:
        settings = {"device": str(tested.local.network.device), **settings}
    plain = {key: value for key, value in settings.items() if isinstance(value, str | int | float)}
    shown = [f"{key}={value!r}" for key, value in plain.items() if not key.endswith("digest")]
    return ", ".join(shown) or "It is ready."


def _check_text(tested: ModelUnderTest, question: Question) -> Iterator[CheckResult]:
    model = tested.model
    if (sent := getattr(model, "sent", None)) is None:
        detail = "It gets the prompt and response as they are, and makes its own input."
        yield CheckResult("text", "skip", detail)
        return
    yield ok("text", "This is what it is given:", tuple(sent(question).split("\n")))
    if tested.local is not None:
        yield _check_tokens(tested.local, question, list(tested.local.encoded(question).ids))
    elif isinstance(model, ServedModel) and model.tokenizer and isinstance(question, Score):
        yield _check_tokens(model, question, token_ids(model.tokenizer, model.text(question)))
    elif not tested.is_judge:
        detail = "The server makes them. To check them, add --against hf:CHECKPOINT."
        yield CheckResult("tokens", "skip", detail)


def _check_tokens(
    model: LocalModel | ServedModel, question: Question, ids: list[int]
) -> CheckResult:
    tokenizer = model.tokenizer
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
    is_closed = {*ids[-_CLOSING_TOKENS:]} & tokenizer.added_tokens_decoder.keys()
    if isinstance(question, Score) and not is_closed:
        remedy = (
            "Most trainers close with EOS and read the reward there. If yours did, put it in the "
            'template, or set the option "add_eos" of a local model.'
        )
        return warn("tokens", "No EOS or other special token closes the input.", remedy, excerpt)
    detail = f"{len(ids)} tokens."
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
        detail = f"{count} of {len(EXAMPLES)} plain inputs got no score. {cause}"
        remedy = "Fix that first: a run would leave such inputs without a score."
        yield fail_with_reply(tested.model, answers, "scores", detail, remedy)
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
    pairs = [tested.ask_singly(pair) for pair in PAIRS]
    right = sum(scores_of(good)[-1] > scores_of(bad)[-1] for good, bad in pairs)
    yield _check_sense(right, len(PAIRS))


def _check_sense(right: int, total: int) -> CheckResult:
    detail = f"It prefers the right answer in {right} of {total} easy cases."
    if right > total / 2:
        return ok("sense", detail)
    remedy = (
        'A weak model may do so. Otherwise check the template, the option "label", and that '
        "the trained head was loaded."
    )
    return warn("sense", detail, remedy)


def _check_spread(tested: ModelUnderTest, scores: Sequence[float]) -> CheckResult:
    low, high = min(scores), max(scores)
    if high - low <= 1e-7 * max(1.0, abs(high)):
        remedy = "Check its prompt and its scale." if tested.is_judge else _RAW_SCORES
        if tested.context.columns and tested.model.advice_if_constant():
            remedy = (
                "This check uses the doctor's own responses. Give a verifier yours with --data."
            )
        return fail("scores", f"Every response scores {high:.6g}, so every pair would tie.", remedy)
    detail = f"They range from {low:.6g} to {high:.6g}."
    saturated = sum(min(score, 1 - score) < _SATURATION_MARGIN for score in scores)
    if tested.is_judge or low < 0 or high > 1 or saturated < 0.75 * len(scores):
        return ok("scores", detail)
    detail += f" {saturated} of {len(scores)} are saturated at 0 or 1."
    if high - low > 0.5 and tested.model.abilities.rates_steps:
        return ok("scores", detail)
    if {*scores} == {0, 1} and tested.model.spec.kind == "py":
        return warn("scores", detail, "A rule that passes or fails does so. Expect many ties.")
    return fail("scores", detail, _RAW_SCORES)


def _check_repeat(tested: ModelUnderTest, tolerance: Tolerance) -> CheckResult:
    examples = (EXAMPLES[0], EXAMPLES[-1])
    again = [tested.ask([tested.question(example)])[0] for example in examples]
    if cause := failure_reason(again):
        return fail("repeat", f"An input that had a score got none. {cause}", "Check its log.")
    moved = max_difference(all_scores(tested.ask_singly(examples)), all_scores(again))
    if (status := tolerance.status(moved)) == "ok":
        return ok("repeat", "The same input gets the same score.")
    detail = f"The same input got scores {moved:.3g} apart."
    if tested.is_judge:
        return warn("repeat", detail, _LOWER_TEMPERATURE)
    remedy = "Turn off dropout and sampling: call eval(). Behind a proxy, check every replica."
    return CheckResult("repeat", status, detail, remedy)


def _check_batches(tested: ModelUnderTest, tolerance: Tolerance) -> Iterator[CheckResult]:
    batches = tested.model.batches([tested.question(example) for example in EXAMPLES])
    if tested.local is not None and not tested.local.pads:
        yield warn(
            "padding",
            "Padding changes its scores, so only inputs of one length share a batch.",
            "The scores are right, but come slowly. Make the model's code read each input's "
            "last real token, by the attention mask.",
        )
    elif tested.model.takes_groups:
        yield CheckResult("batching", "skip", "A score may depend on the rest of its group.")
    elif tested.concurrency == 1 and all(len(batch) == 1 for batch in batches):
        yield CheckResult(
            "batching", "skip", "It is asked one input at a time, so nothing is padded."
        )
    else:
        # Neither by length nor in the order of the single calls.
        yield _check_batch(tested, "batching", (*EXAMPLES[3:], *EXAMPLES[:3]), tolerance)
        yield _check_batch(tested, "padding", (SHORT.right, PAIRS[-1].right), tolerance)


def _check_batch(
    tested: ModelUnderTest, check: str, examples: Sequence[Example], tolerance: Tolerance
) -> CheckResult:
    answers = tested.ask([tested.question(example) for example in examples])
    if cause := failure_reason(answers):
        detail = f"Inputs that had a score alone got none together. {cause}"
        return fail(check, detail, 'Lower the option "batch_size", or --rm-concurrency.')
    alone, together = all_scores(tested.ask_singly(examples)), all_scores(answers)
    moved = max_difference(alone, together)
    subject = "A short input beside a long one" if check == "padding" else "A batch"
    if (status := tolerance.status(moved)) == "ok":
        return ok(check, f"{subject} scores as it does alone (off by {moved:.1g}).")
    detail = f"{subject} scores up to {moved:.3g} away from what it does alone."
    if status == "warn":
        return warn(check, detail, _HALF_PRECISION)
    stopgap = 'Until it is fixed, set the option "batch_size" to 1, and --rm-concurrency 1.'
    if max_difference(sorted(alone), sorted(together)) <= tolerance.rounding:
        detail = "The scores come back in another order, so they reach the wrong responses."
        return fail(check, detail, f"Make it answer in the order of the inputs. {stopgap}")
    remedy = "Have it read each input's last real token: check its pad token, side and mask."
    return fail(check, detail, f"{remedy} {stopgap}")


def _check_ending(tested: ModelUnderTest) -> CheckResult:
    if _ignores_ending(tested, SHORT):
        return warn(
            "ending",
            '"Yes." and "No." get the same score.',
            "Check that the response reaches the model, and where its reward is read.",
        )
    answers = tested.ask_singly(LATER_TURN)
    if cause := failure_reason(answers):
        detail = f"A conversation of several turns got no score. {cause}"
        return warn("ending", detail, "Use it on data with one turn, or fix its template.")
    if _ignores_ending(tested, LATER_TURN):
        return fail(
            "ending",
            'After an earlier turn, "Yes." and "No." tie: the reward is read before the response.',
            "Read it at the last real token. Looking for the first pad token goes wrong when "
            "that is also the EOS that closes each turn.",
        )
    return ok("ending", "The last turn of a conversation decides its score.")


def _check_truncation(tested: ModelUnderTest) -> CheckResult:
    """Whether a long input can silently lose the difference between two responses."""
    if _ignores_ending(tested, SHORT):
        return CheckResult("truncation", "skip", "Short answers tie too, so a tie shows nothing.")
    if tested.local is not None:
        if (limit := tested.local.limit) > _UNLIMITED_TOKENS:
            return ok(
                "truncation", f"It takes over {_UNLIMITED_TOKENS:,} tokens, so nothing is cut."
            )
        detail = f"Past {limit:,} tokens an input is cut and counted, and no tie is silent."
        return _check_length(tested, limit) or ok("truncation", detail)
    refusal = None
    for words in (_LONG_WORDS, *_FEWER_WORDS):
        if (finding := _check_length(tested, words)) is None:
            break
        if finding.status == "FAIL" or tested.is_judge:
            return finding
        refusal = finding
    detail = f"The response's last word counts in an input of {_LONG_WORDS:,} words."
    return refusal or ok("truncation", detail)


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
            return CheckResult(
                "truncation",
                "warn" if tested.is_judge else "FAIL",
                f'With {what}, "Yes." and "No." tie, and nothing says that the input was cut.',
                "Raise the limit where the model runs, or have it refuse a long input, or cut the "
                "prompt's start and not the response.",
            )
    return None


def _ignores_ending(tested: ModelUnderTest, pair: Pair) -> bool:
    """Coarse scores can tie by chance, so a tie counts only if a third ending ties too."""
    right, wrong = (scores_of(answer)[-1:] for answer in tested.ask_singly(pair))
    if right != wrong:
        return False
    rude = pair.wrong._replace(sentences=(*pair.wrong.sentences[:-1], _THIRD_ENDING))
    return scores_of(tested.ask_singly([rude])[0])[-1:] == right


def _long_input_refused(what: str, cause: str) -> CheckResult:
    remedy = "Such inputs get no result. If your data has inputs as long, raise the model's limit."
    return warn("truncation", f"It gave no answer to {what}. {cause}", remedy)


def _check_verdicts(tested: ModelUnderTest, first: Answer) -> Iterator[CheckResult]:
    """Check a judge that compares. `first` is its earlier answer to the first question."""
    asked = [tested.comparison(*order) for pair in PAIRS for order in (pair, pair[::-1])]
    answers = tested.ask(asked)
    verdicts = [answer.verdict for answer in answers]
    read = len(verdicts) - verdicts.count(None)
    detail = f"{read} of {len(verdicts)} replies hold a verdict."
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
    yield _check_sense(verdicts[::2].count("A") + verdicts[1::2].count("B"), len(verdicts))


def _check_position(verdicts: Sequence[str | None]) -> CheckResult:
    if len({*verdicts}) == 1:
        return fail(
            "position",
            f"Every verdict is {verdicts[0]}, whichever response comes first.",
            "Check that the template shows both responses, or choose a stronger judge.",
        )
    stuck = sum(a == b != "tie" for a, b in zip(verdicts[::2], verdicts[1::2], strict=True))
    if stuck:
        detail = f"In {stuck} of {len(PAIRS)} pairs it keeps its letter when the responses swap."
        return warn("position", detail, 'Set the option "order" to "both".')
    return ok("position", "Its choice follows the response when the two swap places.")


def _check_long_prompt(tested: ModelUnderTest) -> CheckResult:
    what, pair = next(iter(long_pairs(_LONG_WORDS).items()))
    (answer,) = tested.ask([tested.comparison(*pair)])
    if answer.truncated:
        remedy = "Raise the server's context length. For Ollama, set OLLAMA_CONTEXT_LENGTH."
        return fail("truncation", f"The server read only a part of {what}.", remedy)
    if cause := failure_reason([answer]):
        return _long_input_refused(what, cause)
    return ok("truncation", f"It gave a verdict on {what}, with no sign of a cut.")
