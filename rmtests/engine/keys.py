"""The keys of the answer cache."""

from collections.abc import Sequence

from rmtests.core.text import digest
from rmtests.models.base import Model


def model_keys(model: Model, version: str | None) -> tuple[str, str | None]:
    """The key under which answers are stored, and an old key whose answers may be read too.

    A question's key is the digest of `Model.key`. If either key changes, users pay for their stored
    answers again, so tests/engine/test_keys.py pins them.
    """
    key = digest(model.identity(), version)
    if not (dependencies := model.dependencies):
        return key, None
    # A function's key holds only its name. Its code and values are compared run by run.
    old_key = key if dependencies.is_determined_by_source() else None
    return digest(dependencies.name, version), old_key


def repeat_keys(keys: Sequence[str], repeats: int) -> Sequence[str]:
    """Each question's key, followed by a key for each further time that it is asked."""
    if repeats == 1:
        return keys
    return [digest(key, index) if index else key for key in keys for index in range(repeats)]
