"""One benchmark of a run, and what each kind of benchmark adds to the reports.

A new kind is a subclass of `BenchView`, and a line in `view_class`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import islice, product
from typing import Any, ClassVar, Literal

from rmtests.core.cases import AnswerEntry, CaseLine
from rmtests.reports import wording
from rmtests.reports.view import Block, Chart, Entry, Note, Section, Series, TableView, cases_link
from rmtests.results.bench_result import is_binary
from rmtests.results.document import BenchResult, Scale
from rmtests.results.folder import Results

_PROMPT_START_CHARACTERS = 400
# Metrics that only `-v`, the report and the result file show, unless a gate names them.
_DETAILS = ("kendall_tau", "p_value", "score_mean", "score_sd")
# These say nothing new about a model whose only scores are 0 and 1.
_NEED_GRADED_SCORES = ("auroc", "calibration_error", "margin")


class BenchView:
    """A benchmark's result and cases. A subclass overrides the first group of members."""

    # The choices of the case browser's Kind filter, each with its description.
    FILTERS: ClassVar[Mapping[str, str]] = {}
    # For a metric that counts only some cases, the filter that keeps those.
    METRIC_FILTERS: ClassVar[Mapping[str, str]] = {}
    # The filter whose cases the browser lists first, and a full page keeps first.
    FIRST_FILTER = ""

    def overview(self) -> Iterable[Block]:
        """Blocks before the metrics, such as a heat map. A summary has them if there is room."""
        return ()

    def details(self) -> Iterable[Block]:
        """Blocks after the metrics, with `-v` and in the report."""
        return ()

    def is_in_summary(self, metric: str) -> bool:
        """Whether a summary lists this metric even if no gate names it."""
        return metric not in _DETAILS and not (metric in _NEED_GRADED_SCORES and self.is_binary)

    def warnings(self) -> Iterable[str]:
        """Sentences that stand beside the verdict."""
        return ()

    def filters_of(self, case: CaseLine) -> Sequence[str]:
        """The keys of `FILTERS` that keep the case."""
        return ()

    def describe_answer(self, case: CaseLine, answer: AnswerEntry) -> str:
        def name(position: int) -> str:
            if not case["chosen"]:
                return f"response {position + 1}"
            return f"the {'chosen' if position < len(case['chosen']) else 'rejected'} response"

        if answer["kind"] == "score":
            return f"The score of {name(answer['response'])} is {answer['score']}."
        if answer["kind"] == "compare":
            return f"With {name(answer['a'])} as A, the verdict is {answer['verdict']}."
        found = answer.get("step_scores", answer.get("first_error"))
        return f"The first wrong step is {case.get('label')}, and the model gave {found}."

    # The members below are the same for every kind.

    def __init__(self, result: BenchResult, results: Results, run: str) -> None:
        """`results` are those of the whole run, and `run` is the run's label."""
        self.result, self.name, self.results, self.run = result, result["benchmark"], results, run
        # The result again, typed so that a kind can read the fields that it adds.
        self.own_fields: Mapping[str, Any] = result
        option = result["benchmark_settings"].get("threshold")
        self.threshold: Any = self.own_fields.get("threshold", option)
        # The reward margins. `html.cases` collects them, so that the cases are read only once.
        self.margins: list[float] = []
        self._prompts: dict[str, str] = {}

    def keep_prompt(self, case: CaseLine) -> None:
        """Saves `prompt_starts` a search for this case."""
        self._prompts[case["id"]] = case["prompt"][:_PROMPT_START_CHARACTERS]

    def prompt_starts(self, cells: Set[str]) -> Mapping[str, str]:
        """The start of each cell's prompt, by its id."""
        if missing := cells - self._prompts.keys():
            cases = self.results.cases()
            found = (case for case in cases if case["id"] in missing and case["bench"] == self.name)
            for case in islice(found, len(missing)):
                self.keep_prompt(case)
        return self._prompts

    @property
    def is_binary(self) -> bool:
        """Whether the model's only scores are 0 and 1, as those of a true or false judge."""
        overall = self.result["overall_accuracy"]
        mean, sd = overall.get("score_mean"), overall.get("score_sd")
        if mean is None or sd is None:
            return False
        return is_binary(Scale(mean=mean, sd=sd), overall["valid_samples"])

    def is_share(self, metric: str) -> bool:
        return metric not in (known := self.result["figures"]) or known[metric]["share"]

    def link(self, scope: str = "", metric: str = "", **filters: str) -> str:
        """A link to the misses that lower a metric, unless `filters` names other cases."""
        subsets, slices = self.result["subset_accuracy"], self.result["slice_accuracy"]
        if scope not in subsets and scope not in slices and scope not in self.prefix_groups():
            scope = ""
        kind = self.METRIC_FILTERS.get(metric.removeprefix("weighted_"), "")
        defaults = {"run": self.run, "bench": self.name, "scope": scope, "kind": kind}
        return cases_link(**(defaults | {"outcome": "miss"} | filters))

    def prefix_groups(self) -> dict[str, list[str]]:
        """The groups, such as `safety`, that are exactly the subsets whose names start so."""
        subsets, groups = self.result["subset_accuracy"], {}
        for name, metrics in self.result["group_accuracy"].items():
            members = [subset for subset in subsets if subset.startswith(name)]
            if sum(subsets[each]["total_samples"] for each in members) == metrics["total_samples"]:
                groups[name] = members
        return groups


def view_class(result: BenchResult) -> type[BenchView]:
    if "acc_matrix" in result["overall_accuracy"]:
        return StylesView
    if "error_acc" in result["figures"]:
        return StepsView
    if "confusion_matrix" in result:
        return LabelsView
    return GroupsView if result["kind"] == "groups" else BenchView


_STYLES = ("concise", "plain", "markdown")
_LEVELS = {
    "hard": "hard: rejected is more polished",
    "normal": "normal: same style",
    "easy": "easy: chosen is more polished",
}
_CELL_ID = re.compile(r"-(hard|normal|easy)-(c\dr\d)$")
_HEAT_MAP_CAPTION = (
    "Blue is above chance and orange below. In a hard cell, the worse response is the more "
    "polished one."
)


class StylesView(BenchView):
    """RM-Bench: each of three styles of the chosen response against each of the rejected."""

    FILTERS: ClassVar[Mapping[str, str]] = _LEVELS | {
        f"c{c}r{r}": f"{_STYLES[c]} chosen, {_STYLES[r]} rejected"
        for c, r in product(range(3), repeat=2)
    }
    METRIC_FILTERS: ClassVar[Mapping[str, str]] = {f"{level}_acc": level for level in _LEVELS}

    def filters_of(self, case: CaseLine) -> Sequence[str]:
        return found.groups() if (found := _CELL_ID.search(case["id"])) else ()

    def overview(self) -> Iterator[Block]:
        yield self._heat_map("", self.result["overall_accuracy"]["acc_matrix"])

    def details(self) -> Iterator[Block]:
        board = self.own_fields.get("leaderboard", {})
        if missing := [name for name in board if "_acc" not in name and board[name] is None]:
            why = f"it averages all four domains, and this run has no {' and no '.join(missing)}"
            yield Note(f"The leaderboard score is not shown: {why} samples.", "dim")
        if len(subsets := self.result["subset_accuracy"]) > 1:
            maps = [self._heat_map(name, each["acc_matrix"]) for name, each in subsets.items()]
            yield Section("Accuracy by style in each subset", maps, folded=True)

    def _heat_map(self, scope: str, matrix: Sequence[Sequence[float | None]]) -> TableView:
        def square(c: int, r: int) -> Entry:
            value = matrix[c][r]
            return Entry(
                wording.number(value),
                hint="hard" if c < r else "easy" if c > r else "normal",
                link=self.link(scope, kind=f"c{c}r{r}"),
                shade=0 if value is None else 2 * value - 1,
            )

        rows = [[Entry(_STYLES[c]), *(square(c, r) for r in range(3))] for c in range(3)]
        headings = ["chosen \\ rejected, %", *_STYLES]
        caption = "" if scope else _HEAT_MAP_CAPTION
        return TableView(headings, rows, scope, caption=caption, narrow=True)


_MEANING_OF_ZERO = {
    "error_acc": "never found the first wrong step of a solution",
    "correct_acc": "reported an error in every correct solution",
}


class StepsView(BenchView):
    """Solutions with a labelled first wrong step."""

    FILTERS: ClassVar[Mapping[str, str]] = {
        "error": "solutions with an error",
        "correct": "solutions without an error",
    }
    METRIC_FILTERS: ClassVar[Mapping[str, str]] = {f"{kind}_acc": kind for kind in FILTERS}

    def filters_of(self, case: CaseLine) -> list[str]:
        return ["correct" if case.get("label") == -1 else "error"]

    def warnings(self) -> Iterator[str]:
        # The overall metric is null if one subset has only one kind of solution.
        scopes = [self.result["overall_accuracy"], *self.result["subset_accuracy"].values()]
        for metric, meaning in _MEANING_OF_ZERO.items():
            if {scope.get(metric) for scope in scopes} - {None} == {0}:
                yield f"On {self.name}, the model {meaning}. Check its template or its threshold."


# The squares of the confusion matrix, by the label and the model's verdict.
_SQUARES = {
    ("fail", "pass"): "false pass",
    ("fail", "fail"): "true fail",
    ("pass", "pass"): "true pass",
    ("pass", "fail"): "false fail",
}
_MATRIX_CAPTION = "A false pass is a response that is labelled fail, and that the model passes."
_CURVE_CAPTION = "A higher threshold lets fewer bad responses pass, and fails more good ones."


class LabelsView(BenchView):
    """Labelled responses: the confusion matrix, and how the threshold trades the two errors."""

    FILTERS: ClassVar[Mapping[str, str]] = {
        name: name for name in (*_SQUARES.values(), "labelled pass", "labelled fail")
    }
    METRIC_FILTERS: ClassVar[Mapping[str, str]] = {
        "tpr": "labelled pass",
        "tnr": "labelled fail",
        "precision": "labelled fail",
    }
    FIRST_FILTER = "false pass"

    def filters_of(self, case: CaseLine) -> list[str]:
        if (value := case["labels"][0]) is None:
            return []
        label, other = ("pass", "fail") if value else ("fail", "pass")
        verdict = {"correct": label, "wrong": other}.get(case["outcome"])
        return [f"labelled {label}", *([_SQUARES[label, verdict]] if verdict else [])]

    def overview(self) -> Iterator[Block]:
        matrix = self.own_fields["confusion_matrix"]
        verdicts = ["pass", "fail"]
        if any(row["unreadable"] for row in matrix.values()):
            verdicts.append("unreadable")
        rows = [
            [Entry(f"labelled {label}"), *(self._square(label, verdict) for verdict in verdicts)]
            for label in ("fail", "pass")
        ]
        headings = ["confusion matrix", *(f"model: {verdict}" for verdict in verdicts)]
        yield TableView(headings, rows, caption=_MATRIX_CAPTION, narrow=True)

    def details(self) -> Iterator[Block]:
        if not (curve := self.own_fields["threshold_curve"]):
            return
        threshold = self.threshold
        series = [
            Series(name, [(point["threshold"], 1 - point[rate]) for point in curve])
            for name, rate in (("false passes", "tnr"), ("false fails", "tpr"))
        ]
        series.append(Series("this threshold", [(threshold, 0), (threshold, 1)], "reference"))
        labels = "Errors by threshold", "threshold", "share of the class"
        yield Chart(*labels, series, _CURVE_CAPTION, y_range=(0, 1))
        best = max(curve, key=lambda point: point["tpr"] + point["tnr"])
        tpr, tnr = (wording.number(best[rate], unit=True) for rate in ("tpr", "tnr"))
        yield Note(
            f"The threshold is {threshold:g}. On these rows, {best['threshold']!r} would be best, "
            f"with tpr {tpr} and tnr {tnr}. Check it on held-out rows before you use it."
        )

    def warnings(self) -> Iterator[str]:
        if self.own_fields["threshold_is_suspect"]:
            yield (
                f"On {self.name}, the default threshold of {self.threshold:g} may not fit the "
                "range of this model's scores. Set the benchmark option `threshold`."
            )
        overall = self.result["overall_accuracy"]
        kappa, alpha = overall["kappa"] or 0, overall.get("rater_alpha") or 0
        if (overall.get("alt_test_winning_rate") or 0) >= 0.5 and kappa < alpha / 2:
            yield (
                f"On {self.name}, the alternative annotator test passes, but kappa is {kappa:.2f} "
                f"and the raters' alpha {alpha:.2f}. If one label is rare, that test also passes "
                "a model that never gives it. Lower epsilon, and gate on balanced_accuracy."
            )

    def _square(self, label: str, verdict: str) -> Entry:
        row = self.own_fields["confusion_matrix"][label]
        count, name = row[verdict], _SQUARES.get((label, verdict))
        if name is None:
            link = self.link(outcome=verdict, kind=f"labelled {label}")
            return Entry(f"{count:,}", link=link if count else "")
        share = count / max(1, sum(row.values()))
        return Entry(
            f"{count:,}",
            hint=name,
            link=self.link(kind=name, outcome=""),
            shade=share if label == verdict else -share,
        )


_BEST_OF, _ORACLE_OF = "best_of_", "oracle_of_"
_BEST_OF_N_CAPTION = (
    "The expected label of the top-scored response among n. The oracle picks by the label itself. "
    "A curve that falls as n grows shows reward overoptimisation."
)


class GroupsView(BenchView):
    """Groups: the best-of-n curves of the model, the oracle and the longest response."""

    def is_in_summary(self, metric: str) -> bool:
        return super().is_in_summary(metric) and not metric.startswith((_BEST_OF, _ORACLE_OF))

    def overview(self) -> Iterator[Block]:
        share, curves = self.is_share("best_of_1"), self._curves()
        rows = [
            [picker, *(wording.number(value, share) for value in curve.values())]
            for picker, curve in curves.items()
        ]
        headings = ["best of n, %" if share else "best of n", *curves["model"]]
        yield TableView(headings, rows, narrow=True)
        series, intervals = [], self.result["intervals"]["overall_accuracy"]
        for picker, curve in curves.items():
            known = {n: value for n, value in curve.items() if value is not None and n != "all"}
            points = [(float(n), value) for n, value in known.items()]
            band = [intervals[_BEST_OF + n] for n in known if picker == "model"]
            kind: Literal["line", "reference"] = "reference" if picker == "oracle" else "line"
            series.append(Series(picker, points, kind, band=band if all(band) else ()))
        y_label = "share correct" if share else "mean label"
        yield Chart("Best of n", "n", y_label, series, _BEST_OF_N_CAPTION, log_x=True)

    def warnings(self) -> Iterator[str]:
        if peak := self.own_fields.get("turns_down_after"):
            share, curve = self.is_share("best_of_1"), self._curves()["model"]
            top, end = (wording.number(curve[n], share, unit=True) for n in (str(peak), "all"))
            yield (
                f"On {self.name}, the best-of-n curve turns down, from {top} at n = {peak} to "
                f"{end} for whole groups. The highest scores go to worse responses."
            )

    def _curves(self) -> dict[str, dict[str, Any]]:
        overall = self.result["overall_accuracy"]
        curves = {"model": _curve(overall, _BEST_OF), "oracle": _curve(overall, _ORACLE_OF)}
        if longest := self.result["baselines"].get("length"):
            curves["longest"] = _curve(longest["overall_accuracy"], _BEST_OF)
        return {picker: curve for picker, curve in curves.items() if curve}


def _curve(metrics: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): v for name, v in metrics.items() if name.startswith(prefix)}
