"""Rows that are already in memory: dicts, a DataFrame or a `Dataset`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.data.limits import MAX_NESTING, nesting_error
from rmtests.data.source import FileOptions, Row, Source

_TABLE_REMEDY = "Give a list of dicts, a DataFrame, or one split of a Dataset."


def memory_rows(table: object, name: str, expected: Collection[str] = ()) -> Iterator[Row]:
    """A copy of each row of a list, DataFrame or `Dataset`, with values as in a JSON file."""
    source = Source(name, expected, FileOptions(), [])
    for names, cells in _table_records(table, source):
        where = source.where()
        values = [_as_json_value(cell, where, 2) for cell in cells]
        yield source.row(dict(zip(source.columns(map(str, names), where), values, strict=True)))
    if not source.row_count:
        raise UsageError(f"{name}: there are no rows. {_TABLE_REMEDY}")


def _table_records(
    table: Any, source: Source
) -> Iterator[tuple[Iterable[object], Iterable[object]]]:
    """Each row's names and cells. A library is recognised by its methods, so none is imported."""
    if isinstance(table, str | bytes | Mapping) or not hasattr(table, "__iter__"):
        raise UsageError(f"{source.name}: it is of type {type(table).__name__}. {_TABLE_REMEDY}")
    if hasattr(table, "itertuples"):  # pandas
        yield from ((list(table.columns), cells) for cells in table.itertuples(False, None))
        return
    if hasattr(table, "iter_rows"):  # polars
        table = table.iter_rows(named=True)
    elif hasattr(table, "with_format"):  # datasets, whose format may hide columns
        table = table.with_format(None)
    for record in table:
        if not isinstance(record, Mapping):
            raise UsageError(
                f"{source.where()}: it is of type {type(record).__name__}. {_TABLE_REMEDY}"
            )
        yield record.keys(), record.values()


def _as_json_value(value: Any, where: str, depth: int) -> Any:
    if hasattr(value, "tolist"):  # An array, a tensor, or one of their numbers.
        value = value.tolist()
    if isinstance(value, Mapping | list | tuple) and depth > MAX_NESTING:
        raise nesting_error(where)
    if isinstance(value, Mapping):
        return {str(key): _as_json_value(inner, where, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json_value(inner, where, depth + 1) for inner in value]
    # These, and NaN, are how a DataFrame writes an empty cell.
    return None if type(value).__name__ in ("NAType", "NaTType") or value != value else value
