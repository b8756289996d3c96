"""All that another package needs to add a benchmark or a kind of model."""

from rmtests.benchmarks.base import Benchmark, BenchSpec
from rmtests.core.errors import UsageError
from rmtests.core.messages import Message, Trajectory, as_messages, prompt_text, tools_of, user_turn
from rmtests.core.options import Options, validated
from rmtests.core.questions import Abilities, Answer, Compare, Context, Question, Score
from rmtests.core.samples import (
    Cell,
    FirstError,
    Grade,
    Labels,
    Outcome,
    Preference,
    Record,
    Sample,
)
from rmtests.data.rows import Row, read_rows
from rmtests.models.base import (
    CallError,
    FatalError,
    Model,
    ModelSpec,
    Reply,
    RetryableError,
    Reuse,
)
from rmtests.models.main_thread import in_thread, on_main_thread
from rmtests.stats.metrics import Fit, Metric, Scope, Statistic, Term, UndefinedError, scopes

__all__ = [
    "Abilities",
    "Answer",
    "BenchSpec",
    "Benchmark",
    "CallError",
    "Cell",
    "Compare",
    "Context",
    "FatalError",
    "FirstError",
    "Fit",
    "Grade",
    "Labels",
    "Message",
    "Metric",
    "Model",
    "ModelSpec",
    "Options",
    "Outcome",
    "Preference",
    "Question",
    "Record",
    "Reply",
    "RetryableError",
    "Reuse",
    "Row",
    "Sample",
    "Scope",
    "Score",
    "Statistic",
    "Term",
    "Trajectory",
    "UndefinedError",
    "UsageError",
    "as_messages",
    "in_thread",
    "on_main_thread",
    "prompt_text",
    "read_rows",
    "scopes",
    "tools_of",
    "user_turn",
    "validated",
]
