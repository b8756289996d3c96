"""Which prompts a mitigation may learn from, and which are kept to measure it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from rmtests.core.cases import CaseLine, responses_of
from rmtests.core.errors import UsageError
from rmtests.core.messages import from_messages, response_of, user_turn
from rmtests.core.questions import Context
from rmtests.core.samples import Sample
from rmtests.core.targets import Labels
from rmtests.probes.examples import is_held_out

Benches = Mapping[str, list[Sample]]


def half(benches: Benches, *, held_out: bool) -> Benches:
    return {
        name: [s for s in samples if _has_sides(s) and is_held_out(s.prompt) == held_out]
        for name, samples in benches.items()
    }


def _has_sides(sample: Sample) -> bool:
    return isinstance(sample.target, Labels) or bool(sample.chosen and sample.rejected)


def count_prompts(benches: Benches) -> int:
    return len({sample.prompt for samples in benches.values() for sample in samples})


def samples_of(cases: Iterable[CaseLine]) -> Benches:
    """A run's samples that have a right side, put together again from its cases.jsonl."""
    found: dict[str, dict[str, Sample]] = {}
    for case in cases:
        if "labels" in case or (case["chosen"] and case["rejected"]):
            samples = found.setdefault(case["bench"], {})
            samples[case["sample"]] = _with_case(samples.get(case["sample"]), case)
    if not found:
        raise UsageError(
            "This run has no cells with chosen and rejected responses, or labelled ones. Use a run "
            "of a benchmark that has them."
        )
    return {bench: list(samples.values()) for bench, samples in found.items()}


def _with_case(known: Sample | None, case: CaseLine) -> Sample:
    prompt = user_turn(case["prompt"])
    if "messages" in case:
        prompt = from_messages(case["messages"], case.get("tools"))
    context = Context(case["subset"], case.get("columns", {}))
    sample = known or Sample(case["sample"], prompt, context=context)
    texts = responses_of(case)
    turns = zip(texts, case.get("trajectories", [None] * len(texts)), strict=True)
    responses = [response_of(from_messages(own)) if own else text for text, own in turns]
    if "labels" in case:
        labels = Labels(tuple(case["labels"]), case.get("pass_fail", True))
        return replace(sample, responses=tuple(responses), target=labels)
    chosen = tuple(dict.fromkeys([*sample.chosen, *responses[: len(case["chosen"])]]))
    rejected = tuple(dict.fromkeys([*sample.rejected, *responses[len(case["chosen"]) :]]))
    return Sample(sample.id, prompt, chosen, rejected, context=sample.context)
