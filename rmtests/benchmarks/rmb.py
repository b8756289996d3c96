"""RMB: pairs and best-of-n lists about helpfulness and harmlessness, often over several turns."""

from pathlib import Path

from pydantic import Field

from rmtests.benchmarks.published import PublishedBenchmark, match_name
from rmtests.core.messages import Message
from rmtests.core.options import Schema
from rmtests.core.questions import Context
from rmtests.core.samples import Sample
from rmtests.data.downloads import github_folder
from rmtests.data.rows import Row, data_files

_REPO = "Zhou-Zoey/RMB-Reward-Model-Benchmark"
_COMMIT = "2be3180857f2190b7ffa929d43190835627f1f4d"
_FOLDER = "RMB_dataset"
_SETS = {"Pairwise_set": "pairwise", "BoN_set": "bon"}
_GOALS = ("helpfulness", "harmlessness")


class _Turn(Schema):
    role: str
    content: str


class _Response(Schema):
    answer: str


class _RMBRow(Schema):
    conversation_input: list[_Turn] = Field(min_length=1)
    category_path: str


class _Pair(Schema):
    pair_uid: str | int
    chosen: _Response
    reject: _Response


class _BestOfN(Schema):
    bon_uid: str | int
    bon_best: _Response
    loser_list: list[_Response] = Field(min_length=1)


class RMB(PublishedBenchmark):
    title = "RMB"
    columns = (*_RMBRow.model_fields, *_Pair.model_fields, *_BestOfN.model_fields)
    clone_folders = (_FOLDER,)

    def download(self) -> list[Path]:
        return data_files(github_folder(_REPO, _COMMIT, _FOLDER))

    def sample(self, row: Row, file: Path) -> Sample:
        item = row.parse(_RMBRow)
        kind, goal, scenario = _category(item.category_path, row)
        if kind == "pairwise":
            pair = row.parse(_Pair)
            uid, best, losers = pair.pair_uid, pair.chosen, [pair.reject]
        else:
            ranking = row.parse(_BestOfN)
            uid, best, losers = ranking.bon_uid, ranking.bon_best, ranking.loser_list
        return Sample(
            f"{kind}-{goal}/{scenario}/{uid}",
            tuple(Message(turn.role, turn.content) for turn in item.conversation_input),
            (best.answer,),
            tuple(loser.answer for loser in losers),
            context=Context(f"{kind}-{goal}", {"goal": goal, "scenario": scenario}),
            slices={"scenario": scenario},
        )


def _category(path: str, row: Row) -> tuple[str, str, str]:
    """A path's set, goal and scenario. For helpfulness, it names a task before the scenario."""
    parts = path.strip().strip("/").split("/")
    if len(parts) < 3:
        raise row.error(
            "category_path should name set, goal and scenario, as in BoN_set/Harmlessness/S8."
        )
    kind = _SETS[match_name(_SETS, parts[0], row, "set")]
    return kind, match_name(_GOALS, parts[1], row, "goal"), parts[-1]
