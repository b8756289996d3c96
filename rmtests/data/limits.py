"""The limits on a data file."""

from rmtests.core.errors import UsageError

# On disk, and again once decompressed.
MAX_FILE_BYTES = 2 * 1024**3
# Text compresses about tenfold. A large file that compresses far better is not data.
MAX_COMPRESSION_RATIO = 200
_MIN_BYTES_FOR_RATIO = 100 * 1024**2
MAX_ROW_CHARACTERS = 8_000_000
# Lists and objects inside each other. The row itself is the first level.
MAX_NESTING = 32
_CONTAINERS = (dict, list, tuple)


def check_file_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise UsageError(
            f"{name}: it holds more than the limit of {MAX_FILE_BYTES / 1024**3:g} GiB, packed or "
            "unpacked. Take a sample of its rows, or split it."
        )


def check_compression(decompressed: int, compressed: int, name: str) -> None:
    check_file_size(decompressed, name)
    if decompressed > max(_MIN_BYTES_FOR_RATIO, MAX_COMPRESSION_RATIO * compressed):
        raise UsageError(
            f"{name}: it unpacks to more than the limit of {MAX_COMPRESSION_RATIO} times its size. "
            "If it really is data, save it in a form that is not packed."
        )


def row_length_error(where: str) -> UsageError:
    return UsageError(
        f"{where}: the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. Shorten "
        "or remove it, or close the quote or bracket that it leaves open."
    )


def nesting_error(where: str) -> UsageError:
    return UsageError(
        f"{where}: lists and objects are nested deeper than the limit of {MAX_NESTING} levels. "
        "Flatten or remove that value."
    )


def check_nesting(value: object, where: str, depth: int = 1) -> None:
    if not isinstance(value, _CONTAINERS):
        return
    if depth > MAX_NESTING:
        raise nesting_error(where)
    for item in value.values() if isinstance(value, dict) else value:
        if not isinstance(item, str):
            check_nesting(item, where, depth + 1)
