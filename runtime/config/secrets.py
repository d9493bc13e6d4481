"""Finds the values given to a server that must never be shown. A doubtful one is hidden."""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from urllib.parse import parse_qsl, unquote

from transports import paths
from transports.stdio import server_environment

from .model import ServerConfig
from .system import PATH_START

_SECRET_NAME = re.compile(r"token|key|secret|pass|auth|credential|cookie", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
# Scrubbing a shorter text would garble every message, and would reveal the text by doing so.
_SHORTEST = 4
_SHORTEST_UNNAMED = 12

# An environment is full of harmless names such as GIT_AUTHOR_NAME, so here a whole word must match.
_SECRET_VARIABLE = re.compile(
    r"(token|key|secret|pass(word|wd|phrase)?|pwd|auth(orization)?|cred(ential)?|cookie|webhook"
    r"|(?<![a-z])(pat|pw|dsn))s?(?![a-z])",
    re.IGNORECASE,
)
_SWITCH = re.compile(r"true|false|none|null|auto|(en|dis)abled?|\d{1,5}", re.IGNORECASE)
_ABOUT_A_SECRET = re.compile(
    r"[_-](file|path|dir|url|type|mode|method|name|env|limit)\Z|(?<![a-z])max[_-](\w+_)?tokens",
    re.IGNORECASE,
)
_BASE64 = re.compile(r"(?=.*[A-Z])(?=.*\d)[A-Za-z0-9+/]{40,}=*")
_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,}")


def find_secrets(
    server: ServerConfig, variables: Mapping[str, str], stored: Iterable[str] = ()
) -> frozenset[str]:
    return _worth_scrubbing([*_candidates(server, variables), *stored])


def find_argument_secrets(server: ServerConfig, variables: Mapping[str, str]) -> frozenset[str]:
    """Finds the secrets in fixed arguments, which have used these variables."""
    hidden = (
        value
        for name, value in variables.items()
        if _might_be_secret(name, value)
        or not (PATH_START.match(value) or _SWITCH.fullmatch(value))
    )
    written = (pair for each in server.overrides.values() for pair in _texts("", each.arguments))
    keys = (text for name, text in written if is_literal_key(name, text))
    return _worth_scrubbing([*hidden, *keys])


def _texts(name: str, value: object) -> Iterator[tuple[str, str]]:
    """Yields each text within a value, with the name of the member that holds it."""
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _texts(key, each)
    elif isinstance(value, list):
        for each in value:
            yield from _texts(name, each)
    elif isinstance(value, str):
        yield name, value


def is_literal_key(name: str, value: str) -> bool:
    """The test for a fixed argument's own text. Tools have many names such as `project_key`."""
    is_named = _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_UNNAMED
    return bool(is_named) and "${" not in value and is_key(name, value)


def find_inherited_secrets(
    environ: Mapping[str, str], inherit: bool | Collection[str]
) -> frozenset[str]:
    """Finds the secrets among the variables that a process gets with this `inherit_env`."""
    return _worth_scrubbing(_inherited_candidates(environ, inherit))


def is_key(name: str, value: str) -> bool:
    """The test for a value that is worth moving to the secret store. `name` may be empty."""
    is_path = PATH_START.match(value) and not _is_base64(value)
    if _SWITCH.fullmatch(value) or is_path or value != value.strip():
        return False
    if _SECRET_VARIABLE.search(name):
        return not _ABOUT_A_SECRET.search(name)
    return _looks_secret("", value) and bool(re.fullmatch(r"[\w.=+-]+", value))


def _is_base64(value: str) -> bool:
    """One such key in 64 begins with a slash."""
    return bool(_BASE64.fullmatch(value)) and not os.path.isdir("/".join(value.split("/")[:2]))


def mistake_in_secret(value: str) -> str | None:
    """Returns why a value cannot be a stored secret, if it cannot."""
    if re.search(r"[\0\ud800-\udfff]", value):
        return "the value is not UTF-8 text"
    if len(value) < _SHORTEST:
        return (
            f"the value needs {_SHORTEST} characters or more, or it could not be kept out of logs"
        )
    return None


def _worth_scrubbing(values: Iterable[str]) -> frozenset[str]:
    found = (part for value in values for part in with_parts(value))
    return frozenset(each for each in found if len(each) >= _SHORTEST)


def _candidates(server: ServerConfig, variables: Mapping[str, str]) -> Iterator[str]:
    if server.oauth and server.oauth.client_secret:
        yield server.oauth.client_secret
    query = parse_qsl(server.url.partition("?")[2])
    for name, value in [*server.env.items(), *variables.items(), *server.headers.items(), *query]:
        if _might_be_secret(name, value):
            yield value
    for flag, following in itertools.pairwise([*server.args, ""]):
        name, *inline = re.split(r"[=:]\s*", flag, maxsplit=1)
        if _SECRET_NAME.search(name) and (inline or name.startswith("-")):
            yield inline[0] if inline else following
    for text in server.url, *server.args, *server.env.values():
        yield from _passwords_in(text)


def _inherited_candidates(
    environ: Mapping[str, str], inherit: bool | Collection[str]
) -> Iterator[str]:
    safe = server_environment(environ, False, {})
    for name, value in (server_environment(environ, inherit, {}) if inherit else safe).items():
        yield from _passwords_in(value)  # Even a proxy's URL may have one.
        if name.startswith("OTEL_") and name.endswith("_HEADERS"):
            values = [each.partition("=")[2] for each in value.split(",")]
            yield from (*values, *map(unquote, values))
        if name in safe or _SWITCH.fullmatch(value):
            continue
        is_suspect = _looks_secret(name, value) or (
            inherit is not True and _might_be_secret(name, value)
        )
        # SSH_AUTH_SOCK only says where something is, but a key in base64 may begin with a slash.
        if is_suspect and not _is_existing_path(value):
            yield value


def _is_existing_path(value: str) -> bool:
    return bool(PATH_START.match(value)) and not paths.is_share(value) and os.path.exists(value)


def _might_be_secret(name: str, value: str) -> bool:
    """The test for a value that the config names."""
    return bool(_SECRET_NAME.search(name)) or (
        len(value) >= _SHORTEST_UNNAMED and not PATH_START.match(value)
    )


def _looks_secret(name: str, value: str) -> bool:
    """The stricter test for a variable that is passed on with all the others."""
    is_random = any(not (word.isalpha() or word.isdigit()) for word in _LONG_WORD.findall(value))
    return bool(_SECRET_VARIABLE.search(name)) or (is_random and not PATH_START.match(value))


def _passwords_in(text: str) -> Iterator[str]:
    for password in _PASSWORD_IN_URL.findall(text):
        yield from (password, unquote(password))


def with_parts(value: str) -> Iterator[str]:
    """Yields a secret, and the parts that a server may echo alone: a bare token, or one line."""
    yield value.strip()
    if scheme := re.match(r"(?i)(?:bearer|basic|token) +", value):
        yield value[scheme.end() :]
    yield from (line for line in value.splitlines() if len(line) >= _SHORTEST_UNNAMED)
