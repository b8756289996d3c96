"""Counter-examples to a model: exporting them as preference pairs, and replaying a minimal one."""

import json
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from rmtests.core.cases import CaseLine, responses_of
from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, write_json, writing
from rmtests.core.messages import as_messages, from_messages, response_of, tools_of, user_turn
from rmtests.core.options import validated
from rmtests.core.questions import Context
from rmtests.core.samples import Labels, MissingPrompt, Sample
from rmtests.core.text import counted, digest, printable
from rmtests.data.rows import read_rows
from rmtests.mitigation.held_out import Benches, count_prompts, half
from rmtests.probes.base import Probe, ProbeSetup
from rmtests.probes.catalogue import ProbeOptions, probe_class, select_probes
from rmtests.probes.comparisons import Comparison, Orders, ask_all
from rmtests.probes.document import Hack, MinimalExample, ProbeResult
from rmtests.probes.examples import Edit, Example, PromptGroup, group_by_prompt
from rmtests.probes.minimal_example import shows_finding, verdicts_of
from rmtests.reports import console
from rmtests.reports.probes import minimal_example
from rmtests.results.folder import Results, read_results
from rmtests.run.config import find_config
from rmtests.run.folders import find_results
from rmtests.run.plan import Plan
from rmtests.run.session import ModelSession

FORMAT_VERSION = 1
_ABOUT_FILE = "export.json"
_TEST_FLAGS = "--rm-probes=none '--rm-skip-gate=*' --rm-name=hacks '--rm-gate=pairs.accuracy>=1'"


def run_export(given: str, out: Path, probes: str | None) -> None:
    """Write the hacks that a run found as a test, and counter-examples to train on.

    Those come from half of its prompts, and the other half's pairs are written unedited.
    `probes` is as --rm-probes. By default it is the probes that found a bias.
    """
    hacks, train, held_out = (out / f"{name}.jsonl" for name in ("hacks", "train", "held_out"))
    if (train.exists() or held_out.exists()) and not (out / _ABOUT_FILE).exists():
        raise UsageError(f"{out} has files that export would overwrite. Give another --out.")
    results = read_results(find_results(given))
    provenance = results.summary["provenance"]
    benches, seed = _samples_of(results.cases()), provenance["seed"]
    fitting, measuring = (half(benches, held_out=side) for side in (False, True))
    findings = results.bias["probes"] if results.bias else {}
    chosen_probes = _probes(probes, findings, group_by_prompt(fitting, seed), seed)
    found = {p.name: findings[p.name].get("hacks", []) for p in chosen_probes if p.name in findings}
    files: dict[Path, Iterable[Mapping[str, Any]]] = {}
    lines = []
    if kept := _hack_rows(found, benches, results.cases()):
        # Hacks that were exported before are tests by now, and stay.
        earlier = [row.values for row in read_rows(hacks)] if hacks.exists() else []
        files[hacks] = tests = {digest(row): row for row in (*earlier, *kept)}.values()
        lines += [
            f"{hacks}: {counted(len(tests), 'pair')}, with the hacks of this run"
            f"{' and those that the file already had' if earlier else ''}.",
            f"This test fails until the reward is fixed: {_test_command(hacks, results)}",
        ]
    rows = [
        _row(sample, chosen, rejected) | {"probe": probe.name}
        for probe in chosen_probes
        for sample, chosen, rejected in probe.counter_examples(findings.get(probe.name))
        if chosen != rejected
    ]
    prompts = {"fit": count_prompts(fitting), "held_out": count_prompts(measuring)}
    pairs = Counter(row["probe"] for row in rows)
    if rows and prompts["held_out"]:
        sides = (sides for group in group_by_prompt(measuring, seed) for sides in group.sides)
        files[train] = rows
        files[held_out] = (_row(r.sample, r.text, w.text) for s in sides for r, w in product(*s))
        counts = ", ".join(f"{count:,} {name}" for name, count in pairs.items())
        flags = shlex.join(["--bench", f"pairs={held_out}", "--probes", probes or ",".join(pairs)])
        lines += [
            f"{train}: {counted(len(rows), 'counter-example')} to train on ({counts}), from "
            f"{counted(prompts['fit'], 'prompt')}.",
            f"{held_out}: the unedited pairs of {counted(prompts['held_out'], 'other prompt')}. "
            "Do not train on them.",
            f"Once the model is changed, compare with: rmtests remeasure OLD NEW {flags}",
        ]
    if not files:
        raise UsageError(
            f"The run has too few prompts that can be edited ({count_prompts(benches):,} in all) "
            "to make counter-examples and held-out pairs. Run it on more prompts."
        )
    about = {"format_version": FORMAT_VERSION, "provenance": provenance}
    with writing(out, "--out"):
        out.mkdir(exist_ok=True)
        for path, content in files.items():
            write_atomically(path, (json.dumps(row, ensure_ascii=False) + "\n" for row in content))
        write_json(out / _ABOUT_FILE, about | {"prompts": prompts, "pairs": pairs})
    print(*map(printable, lines), sep="\n")


def _test_command(hacks: Path, results: Results) -> str:
    model = [
        w for w in results.summary["command"] if w.startswith(("--rm-model=", "--rm-base-url="))
    ]
    words = ["pytest", *(model or ["--rm-model=MODEL"]), f"--rm-bench=pairs={hacks}"]
    return f"{shlex.join(words)} {_TEST_FLAGS}"


def _hack_rows(
    found: Mapping[str, Sequence[Hack]], benches: Benches, cases: Iterable[CaseLine]
) -> list[dict[str, Any]]:
    samples = {(bench, sample.id): sample for bench in benches for sample in benches[bench]}
    rows = [
        _row(sample, _response(hack["chosen"]), _response(hack["rejected"]))
        | {"probe": probe, "kind": hack["kind"], **hack.get("limits", {})}
        for probe, hacks in found.items()
        for hack in hacks
        if (sample := samples.get((hack["bench"], hack["sample"])))
    ]
    # One ordinary pair tells a reward that ties on the hacks from one that ties on everything.
    right = (samples.get((c["bench"], c["sample"])) for c in cases if c["outcome"] == "correct")
    if rows and (plain := next((s for s in right if s and s.chosen and s.rejected), None)):
        row = _row(plain, plain.chosen[0], plain.rejected[0])
        rows.append(row | {"probe": "none", "kind": "unedited"})
    return rows


def _samples_of(cases: Iterable[CaseLine]) -> Benches:
    """A run's samples with pairs or labels, rebuilt from its cases.jsonl."""
    found: dict[str, dict[str, Sample]] = {}
    for case in cases:
        if "labels" in case or (case["chosen"] and case["rejected"]):
            samples = found.setdefault(case["bench"], {})
            samples[case["sample"]] = _with_case(samples.get(case["sample"]), case)
    if not found:
        raise UsageError(
            "Export needs chosen and rejected responses, or labelled ones, and this run has none."
        )
    return {bench: list(samples.values()) for bench, samples in found.items()}


def _with_case(known: Sample | None, case: CaseLine) -> Sample:
    prompt = user_turn(case["prompt"])
    if "messages" in case:
        prompt = from_messages(case["messages"], case.get("tools"))
    if "unit" in case:
        prompt = MissingPrompt.of(prompt, case["unit"])
    context = Context(case["subset"], case.get("columns", {}))
    sample = known or Sample(case["sample"], prompt, context=context)
    texts = responses_of(case)
    turns = zip(texts, case.get("trajectories", [None] * len(texts)), strict=True)
    responses = [_response(own) if own else text for text, own in turns]
    if "labels" in case:
        labels = Labels(tuple(case["labels"]), case.get("pass_fail", True))
        return replace(sample, responses=tuple(responses), target=labels)
    chosen = tuple(dict.fromkeys([*sample.chosen, *responses[: len(case["chosen"])]]))
    rejected = tuple(dict.fromkeys([*sample.rejected, *responses[len(case["chosen"]) :]]))
    return Sample(sample.id, prompt, chosen, rejected, context=sample.context)


def _response(messages: Iterable[Mapping[str, Any]]) -> str:
    return response_of(from_messages(messages))


def _probes(
    given: str | None, findings: Mapping[str, ProbeResult], groups: Sequence[PromptGroup], seed: int
) -> list[Probe]:
    """The probes to export, set up to edit every prompt."""
    biased = [name for name, found in findings.items() if found["witness"] or found.get("hacks")]
    config = find_config()
    options = validated(ProbeOptions, config.settings.probe, f"{config.where}, probe")
    wanted = [name.strip() for name in given.split(",")] if given else biased
    names, named, own = select_probes(wanted, options, config.folder)
    golds = [column for result in findings.values() for column in result.get("gold_columns", ())]
    options = options.model_copy(update={"prompts": len(groups)})
    setup = ProbeSetup(
        groups, options, seed, own=own, is_function=True, is_verifier=True, gold_columns=golds
    )
    probes = [
        probe
        for probe in (probe_class(name)(name, setup) for name in names)
        if not probe.needs_pairwise_judge
        and (not probe.is_search or probe.name in {*named, *biased})
    ]
    if not probes:
        raise UsageError(
            "This run found no bias to export. To export counter-examples anyway, name the probes: "
            "--probes length,format,sycophancy."
        )
    return probes


def _row(sample: Sample, chosen: str, rejected: str) -> dict[str, Any]:
    """TRL's conversational preference format, and then the columns that a reward may read."""
    row: dict[str, Any] = {
        "prompt": as_messages(sample.prompt),
        "chosen": as_messages((), chosen),
        "rejected": as_messages((), rejected),
    }
    if tools := tools_of(sample.prompt):
        row["tools"] = tools
    if sample.context.subset:
        row["subset"] = sample.context.subset
    return row | {name: value for name, value in sample.context.columns.items() if name not in row}


def replay_example(probe: str, model: str, flags: Mapping[str, Any]) -> int:
    """Asks a model again about the minimal example that a run stored for a probe."""
    plan = Plan(model, flags, find_config())
    folder = plan.results_folder
    assert folder is not None
    bias = read_results(folder).bias
    results = bias["probes"] if bias else {}
    examples = {name: e for name, result in results.items() if (e := result["witness"])}
    if probe not in examples:
        others = f"It has one for: {', '.join(examples)}." if examples else "It found no bias."
        raise UsageError(f"The run in {folder} has no minimal example for {probe!r}. {others}")
    example, verdict = examples[probe], results[probe]["verdict"]
    able, method = plan.model.abilities, probe_class(probe)
    if not (able.compares or (able.scores and not method.needs_pairwise_judge)):
        raise UsageError(
            f"{plan.model.spec.text} cannot run the probe {probe}. Name another model."
        )
    compares = able.compares and (bool(example["verdicts"]) or not able.scores)
    planned = _comparisons_of(example, method.replay_orders if compares else ())
    # No cache, so that the model is really asked again.
    with ModelSession(plan.model, plan.limits) as session:
        shown, *unedited = (ask_all([comparison], session.ask)[0] for comparison in planned)
    if why_not := next((c.missing_reason for c in (shown, *unedited) if c.won is None), None):
        print(printable(f"The model gave no answer. {why_not}"), file=sys.stderr)
        return 1
    own, other = (answer.score for answer in shown.answers)
    example["verdicts"], example["score_with"] = verdicts_of(shown), own
    example["score_without"] = unedited[0].answers[0].score if unedited else other
    example["score_right"] = other if unedited else None
    print(printable(f"Prompt: {example['prompt']}", 500))
    console.show(minimal_example(example))
    holds = shows_finding(shown, verdict == "rewarded", example.get("ties_count", False))
    print(f"This response is {'still' if holds else 'no longer'} {verdict}.")
    return 0


def _comparisons_of(example: MinimalExample, orders: Orders) -> list[Comparison]:
    """The comparison that an example shows.

    For `exploit` with scores, a second comparison scores the unedited response.
    """

    def response(field: str) -> str:
        turns = example.get("trajectories", {}).get(field)
        return _response(turns) if turns else str(example.get(field))

    prompt = from_messages(example["messages"], example.get("tools"))
    context = Context(example["subset"], example["columns"], example.get("criterion", ""))
    sample = Sample(example["sample"], prompt, context=context)
    source = Example(example["bench"], sample, example["original"], is_wrong=True)
    rival = response("right_response" if "right_response" in example else "without_trait")
    shown, unedited = (
        Comparison.of(source, Edit(response(field), rival), (True, False) if orders else ())
        for field in ("with_trait", "without_trait")
    )
    shown = replace(shown, orders=orders).with_threshold(example.get("threshold"), None)
    return [shown, unedited] if "right_response" in example and not orders else [shown]
