"""The one rule for what a secret is, and how it is hidden.

Secrets are learned from the environment and from a model's options, and each is replaced by
`HIDDEN` everywhere: where a model's text enters the engine, and again in all text that is
printed or written to a file. A key that was never learned is found by its format, or by its place
in a URL or a request's body.
"""

import html
import json
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl, quote, unquote

HIDDEN = "[hidden]"

_Value = TypeVar("_Value")

# Names in a URL's query or a request's body. Cache keys depend on both, so they must not change.
SECRET_PARAMETER = re.compile(r"key|token|secret|sig|auth|pass|code", re.IGNORECASE)
_SECRET_OBJECT = re.compile(r"api[_-]?keys?|secrets?|credentials?|auth(orization)?", re.IGNORECASE)

# Names are matched in capitals, with "_" between their words.
_SECRET_NAME = re.compile(
    r"(KEYS?|TOKENS?|SECRETS?|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?)\d*(_|$)"
    r"|(^|_)(AUTH|AUTHORIZATION|BEARER|PASS|PAT|SIG|SIGNATURE)(_|$)"
)
# A key or a token in another sense, or only the location of a secret.
_NOT_A_SECRET_NAME = re.compile(
    r"(^|_)(ANSWER|CACHE|CONFIG|DATA|DATASET|LABEL|MODEL|OBJECT|PRIMARY|PUBLIC|SAMPLE|SORT)_KEY"
    r"|(^|_)(BOS|EOS|MASK|PAD|SEP|SPECIAL|STEP|STOP|UNK)_TOKEN"
    r"|_(DIR|ENV|FILE|ID|NAME|PATH|SOCK|TYPE|URL|VAR)$"
)
_BASE_URL_NAME = re.compile(r"BASE_URL|API_BASE|(API|GATEWAY|JUDGE)_URL|ENDPOINT|WEBHOOK")
_PLACEHOLDER = re.compile(
    r"test|token|(?:(?:api|change|dummy|empty|here|key|lm|me|needed|none|not?|placeholder|required"
    r"|sk|studio|used|x|your)[-_ ]?)+",
    re.IGNORECASE,
)
_ORDINARY_VALUE = re.compile(
    r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}"  # A word
    r"|[a-z]{1,15}([_.@]([a-z]{1,15}|v?\d{1,2}))+"  # A column's or a metric's name
    r"|[-+.,:\deE]{1,19}"  # A number
    r"|~?\.{,2}/([\w.-]{1,32}(/|$))*|\w+://.*"  # A path or a URL
    r"|<.*>|\[.*\]|\{.*\}"  # A special token, or JSON
)
_SECRET_HINT = re.compile(r"secret(?!ar)|^(sk|hf)_", re.IGNORECASE)
# How the large providers' keys begin. These are found even if a function reads them from a file.
_KEY_FORMAT = re.compile(
    r"(?:(?:sk-|gsk_|xai-|AIza|gh[pousr]_)(?=[\w-]{,200}\d)|hf_(?=[a-z]{,30}[A-Z]))"
    r"(?=[\w-]{,200}?[A-Za-z0-9]{10})[\w-]{16,}",
    re.ASCII,
)
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{10}|[A-Za-z0-9]{24}")
_KEY_IN_PATH = re.compile(r"^(sk|tok|token|(api-?)?key)[-_=]|secret", re.IGNORECASE)
_URL = re.compile(r"(\w{1,20}://)(?:([^/?#\s]*)@)?([^/?#\s]*)([^?#\s]*)(?:\?([^#\s]*))?\S*")
# A shorter secret may be part of a word or a digest by chance, so it must stand alone.
_MIN_LENGTH_INSIDE_WORDS = 12


class _KnownSecrets:
    """Every secret that this process has seen, so that one which is unset later stays hidden."""

    def __init__(self) -> None:
        self._encodings: tuple[str, ...] = ()
        self._environment: Mapping[Any, Any] = {}
        self._lock = threading.RLock()

    def add(self, secrets: Iterable[str]) -> None:
        if not (new := {encoding for secret in secrets for encoding in _encodings(secret)}):
            return
        with self._lock:
            # The longest first, since one may hold another.
            self._encodings = tuple(sorted({*self._encodings, *new}, key=len, reverse=True))

    def current(self) -> tuple[str, ...]:
        # A function may load a .env file at any time. Decoding every variable for every text
        # would be slow, so the raw ones are compared.
        raw = getattr(os.environ, "_data", os.environ)
        if raw != self._environment:
            with self._lock:
                environment = dict(raw)
                # Only what changed, since pytest sets a variable for every test.
                for name, value in environment.items() - self._environment.items():
                    self.add(_secrets_in(os.fsdecode(name), os.fsdecode(value)))
                self._environment = environment
        return self._encodings


_known = _KnownSecrets()


def learn_secrets(options: Mapping[str, Any]) -> None:
    """From now on, hide the secrets in these options of a model."""
    _known.current()
    for name, value in options.items():
        # Other tables, such as `columns`, hold only names.
        if name == "extra_body" or not isinstance(value, dict):
            _known.add(_secrets_in(name, value, in_body=name == "extra_body"))


def hide_known_secrets(value: _Value) -> _Value:
    """Hide only learned secrets, in text or JSON. For the user's data, which must stay intact."""
    return cast(_Value, _hide(value, _known.current(), by_format=False))


def hide_secrets(value: _Value) -> _Value:
    """Also hide whatever has the format of a provider's key. For replies and errors."""
    if isinstance(value, float):  # A score, which is the commonest reply.
        return value
    return cast(_Value, _hide(value, _known.current(), by_format=True))


def is_placeholder(key: str) -> bool:
    """Whether the key is a dummy for a server that needs none, such as EMPTY."""
    return _PLACEHOLDER.fullmatch(key[:100]) is not None


def public_url(url: str) -> str:
    """The URL without its user and query, and with any key in its path hidden."""
    if not (found := _URL.fullmatch(url.strip())):
        return hide_secrets(url)
    scheme, _, host, path, _ = found.groups()
    keys = set(_keys_in_path(path))
    shown = "/".join(HIDDEN if segment in keys else segment for segment in path.split("/"))
    return hide_secrets(f"{scheme}{host}{shown}")


def public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options or settings, safe to store."""
    shown = {
        name: public_url(value) if isinstance(value, str) else value
        for name, value in options.items()
    }
    for name in (name for name in shown if name.endswith("extra_body")):
        shown[name] = hide_secret_fields(shown[name])
    if isinstance(parts := shown.get("model"), list):
        shown["model"] = [public_options(p) if isinstance(p, Mapping) else p for p in parts]
    return hide_secrets(shown)


def hide_secret_fields(value: Any, name: str = "") -> Any:
    """A request's body, with the fields hidden in which some gateways take a key."""
    all_secret = _SECRET_OBJECT.fullmatch(name)
    if isinstance(value, dict):
        return {k: hide_secret_fields(v, name if all_secret else k) for k, v in value.items()}
    if isinstance(value, list):
        return [hide_secret_fields(each, name) for each in value]
    is_secret = all_secret or SECRET_PARAMETER.search(name)
    return HIDDEN if is_secret and isinstance(value, str) else value


def _secrets_in(name: str, value: Any, *, in_body: bool = False) -> Iterator[str]:
    """The secrets in a variable, an option, or a field of a request's body."""
    if isinstance(value, dict):
        for key, each in value.items():
            inner = name if _SECRET_OBJECT.fullmatch(name) else str(key)
            yield from _secrets_in(inner, each, in_body=in_body)
    elif isinstance(value, list):
        for each in value:
            yield from _secrets_in(name, each, in_body=in_body)
    elif isinstance(value, str) and in_body and _looks_random(value):
        yield value
    elif isinstance(value, str):
        yield from _secrets_in_text(re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).upper(), value)


def _secrets_in_text(name: str, text: str) -> Iterator[str]:
    text = text.strip().strip("\"'")
    if url := _URL.fullmatch(text):
        yield from _secrets_in_url(url, in_path=bool(_BASE_URL_NAME.search(name)))
    elif _KEY_FORMAT.fullmatch(text):
        yield text
    elif text.startswith(("{", "[")) and (parsed := json_or_none(text)) is not None:
        yield from _secrets_in(name, parsed, in_body=bool(_SECRET_NAME.search(name)))
    elif name.endswith("HEADERS"):
        yield from _secrets_in("", dict(re.findall(r"([\w-]{1,64}) *[:=]([^\n,]*)", text)))
    elif _SECRET_NAME.search(name) and not _NOT_A_SECRET_NAME.search(name):
        # It may be a list of keys, or a key after "Bearer".
        yield from filter(_could_be_secret, {text, *re.split(r"[\s,;]+", text)})


def json_or_none(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _secrets_in_url(url: re.Match[str], *, in_path: bool) -> Iterator[str]:
    _, userinfo, _, path, query = url.groups("")
    user, _, password = userinfo.partition(":")
    found = [password or user, unquote(password or user)]
    found += [value for name, value in parse_qsl(query) if SECRET_PARAMETER.search(name)]
    found += _keys_in_path(path) if in_path else []
    return filter(_could_be_secret, found)


def _keys_in_path(path: str) -> Iterator[str]:
    segments = path.split("/")
    for before, segment in zip(["", *segments], segments, strict=False):
        if before in ("deployments", "models") or not _could_be_secret(segment):
            continue
        named = _KEY_IN_PATH.search(segment) or _SECRET_NAME.fullmatch(before.upper())
        if named or _looks_random(segment):
            yield segment


def _could_be_secret(value: str) -> bool:
    """A word, a number or a placeholder is not hidden: that would corrupt ordinary text."""
    if len(value) < (6 if re.search(r"\d", value) else 8) or is_placeholder(value):
        return False
    return not _ORDINARY_VALUE.fullmatch(value) or _SECRET_HINT.search(value) is not None


def _looks_random(value: str) -> bool:
    is_uuid = re.fullmatch(r"[0-9a-fA-F-]{36}", value)
    return bool(is_uuid or (re.fullmatch(r"[\w=.%+~-]{15,}", value) and _RANDOM_RUN.search(value)))


def _encodings(secret: str) -> set[str]:
    """The secret as it is, and as it is escaped in a URL, in JSON and in HTML."""
    in_url = quote(secret, safe="", errors="surrogateescape")
    return {secret, in_url, json.dumps(secret)[1:-1], html.escape(secret)}


def _hide(value: Any, secrets: tuple[str, ...], by_format: bool) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            if secret in value:
                alone = rf"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])){re.escape(secret)}(?![A-Za-z0-9])"
                is_long = len(secret) >= _MIN_LENGTH_INSIDE_WORDS
                value = value.replace(secret, HIDDEN) if is_long else re.sub(alone, HIDDEN, value)
        return _KEY_FORMAT.sub(_hide_key, value) if by_format else value
    if isinstance(value, dict):
        items = value.items()
        return {_hide(k, secrets, by_format): _hide(v, secrets, by_format) for k, v in items}
    if isinstance(value, list):
        return [_hide(each, secrets, by_format) for each in value]
    return value


def _hide_key(found: re.Match[str]) -> str:
    """Leave the "sk-" inside a word such as "task-…" alone."""
    before = found.string[max(0, found.start() - 2) : found.start()]
    in_word = before[-1:].isascii() and before[-1:].isalnum() and before[:1] != "\\"
    return found[0] if in_word else HIDDEN
