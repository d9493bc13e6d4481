"""Finds the values in a server's entry that must never be shown. A doubtful value is hidden."""

import itertools
import re
from collections.abc import Iterator, Mapping
from urllib.parse import parse_qsl, unquote

from .model import ServerConfig

_SECRET_NAME = re.compile(r"token|key|secret|pass|auth|credential|cookie", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^@/\s]+)@")
_PATH = re.compile(r"(?:~|\.{0,2})/")
# Scrubbing a shorter text would garble every message, and would reveal the text by doing so.
_SHORTEST = 4
_SHORTEST_UNNAMED = 12


def find_secrets(server: ServerConfig, variables: Mapping[str, str]) -> frozenset[str]:
    found = (part for value in _candidates(server, variables) for part in with_parts(value))
    return frozenset(each for each in found if len(each) >= _SHORTEST)


def _candidates(server: ServerConfig, variables: Mapping[str, str]) -> Iterator[str]:
    if server.oauth and server.oauth.client_secret:
        yield server.oauth.client_secret
    query = parse_qsl(server.url.partition("?")[2])
    for name, value in [*server.env.items(), *variables.items(), *server.headers.items(), *query]:
        if _SECRET_NAME.search(name) or (
            len(value) >= _SHORTEST_UNNAMED and not _PATH.match(value)
        ):
            yield value
    for flag, following in itertools.pairwise([*server.args, ""]):
        name, *inline = re.split(r"[=:]\s*", flag, maxsplit=1)
        if _SECRET_NAME.search(name) and (inline or name.startswith("-")):
            yield inline[0] if inline else following
    for text in server.url, *server.args, *server.env.values():
        for password in _PASSWORD_IN_URL.findall(text):
            yield from (password, unquote(password))


def with_parts(value: str) -> Iterator[str]:
    """Yields a secret, and the parts that a server may echo alone: a bare token, or one line."""
    yield value.strip()
    if scheme := re.match(r"(?i)(?:bearer|basic|token) +", value):
        yield value[scheme.end() :]
    yield from (line for line in value.splitlines() if len(line) >= _SHORTEST_UNNAMED)
