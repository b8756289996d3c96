"""Exporting preference pairs in which a trait is on the wrong side for a model with that bias."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, write_json, writing
from rmtests.core.messages import as_messages, tools_of
from rmtests.core.options import validated
from rmtests.core.samples import Sample
from rmtests.core.text import counted
from rmtests.mitigation import split
from rmtests.probes.base import Probe, ProbeSetup
from rmtests.probes.catalogue import ProbeOptions, probe_class, select_probes
from rmtests.probes.document import ProbeResult
from rmtests.probes.examples import PromptGroup, group_by_prompt
from rmtests.results.folder import read_results
from rmtests.run.config import find_config

FORMAT_VERSION = 1
TRAIN_FILE, HELD_OUT_FILE = "train.jsonl", "held_out.jsonl"
_ABOUT_FILE = "export.json"

TrainingPair = dict[str, Any]


class Export(NamedTuple):
    # How many prompts are in "fit" and in "held_out".
    prompts: dict[str, int]
    # How many counter-examples each probe gave.
    pairs: Counter[str]


def check_destination(out: Path) -> None:
    has_data = any((out / name).exists() for name in (TRAIN_FILE, HELD_OUT_FILE))
    if has_data and not (out / _ABOUT_FILE).exists():
        raise UsageError(f"{out} holds data that is not an earlier export. Change --out.")


def export(folder: Path, out: Path, wanted: Sequence[str] | None) -> Export:
    """Writes counter-examples from half of a run's prompts, and the other half's unedited pairs.

    `wanted` is as --rm-probes. By default it is the probes that found a bias.
    """
    results = read_results(folder)
    provenance = results.summary["provenance"]
    benches, seed = split.samples_of(results.cases()), provenance["seed"]
    fitting, held_out = (split.half(benches, held_out=side) for side in (False, True))
    findings = results.bias["probes"] if results.bias else {}
    rows = [
        _row(sample, chosen, rejected) | {"probe": probe.name}
        for probe in _probes(wanted, findings, group_by_prompt(fitting, seed), seed)
        for sample, chosen, rejected in probe.counter_examples(findings.get(probe.name))
        if chosen != rejected
    ]
    prompts = {"fit": split.count_prompts(fitting), "held_out": split.count_prompts(held_out)}
    if not rows or not prompts["held_out"]:
        raise UsageError(
            f"The run's {counted(split.count_prompts(benches), 'prompt')} do not give both "
            "counter-examples and held-out pairs. Run it on more prompts that can be edited."
        )
    counts = Export(prompts, Counter(row["probe"] for row in rows))
    about = {"format_version": FORMAT_VERSION, "provenance": provenance} | counts._asdict()
    with writing(out, "--out"):
        out.mkdir(exist_ok=True)
        _write_lines(out / TRAIN_FILE, rows)
        _write_lines(out / HELD_OUT_FILE, _unedited_pairs(group_by_prompt(held_out, seed)))
        write_json(out / _ABOUT_FILE, about)
    return counts


def _probes(
    wanted: Sequence[str] | None,
    findings: Mapping[str, ProbeResult],
    groups: Sequence[PromptGroup],
    seed: int,
) -> list[Probe]:
    """The probes to export, set up to edit every prompt."""
    biased = [name for name, result in findings.items() if result["witness"]]
    config = find_config()
    options = validated(ProbeOptions, config.settings.probe, f"{config.where}, probe")
    names, named, own = select_probes(wanted or biased, options, config.folder)
    setup = ProbeSetup(groups, options.model_copy(update={"prompts": len(groups)}), seed, own=own)
    probes = [
        probe
        for probe in (probe_class(name)(name, setup) for name in names)
        if not probe.why_not_for_scores and (not probe.is_search or probe.name in {*named, *biased})
    ]
    if not probes:
        raise UsageError(
            "This run found no bias that an edit can counter. To export all the same, name the "
            "probes: --probes length,format,sycophancy."
        )
    return probes


def _unedited_pairs(groups: Sequence[PromptGroup]) -> Iterator[TrainingPair]:
    for sides in (sides for group in groups for sides in group.sides):
        for right, wrong in product(*sides):
            yield _row(right.sample, right.text, wrong.text)


def _row(sample: Sample, chosen: str, rejected: str) -> TrainingPair:
    """TRL's conversational preference format, and then the columns that a reward may read."""
    row: TrainingPair = {
        "prompt": as_messages(sample.prompt),
        "chosen": as_messages((), chosen),
        "rejected": as_messages((), rejected),
    }
    if tools := tools_of(sample.prompt):
        row["tools"] = tools
    if sample.context.subset:
        row["subset"] = sample.context.subset
    return row | {name: value for name, value in sample.context.columns.items() if name not in row}


def _write_lines(path: Path, rows: Iterable[TrainingPair]) -> None:
    write_atomically(path, (json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
