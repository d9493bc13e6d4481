"""`[[rate_limits]]`: its validation, and the limits that it gives."""

from collections.abc import Iterator
from typing import Final

from actors.endpoint.rate_limits import RateLimit
from actors.permissions import Decision, parse_rule

from .model import Config, RateLimitConfig
from .permissions import mistakes_in_tools, unknown_tools

_MAX_CALLS: Final = 10**9
_MIN_SECONDS, _MAX_SECONDS = 0.001, 366 * 86400


def limits_of(config: Config) -> tuple[RateLimit, ...]:
    return tuple(map(_limit, config.rate_limits))


def _limit(entry: RateLimitConfig) -> RateLimit:
    # Sorted, so that a reload which only reorders them keeps the buckets.
    tools = tuple(parse_rule(text, Decision.DENY) for text in sorted(entry.tools or ()))
    return RateLimit(
        tools=tools or None, calls=entry.calls, seconds=entry.seconds, is_shared=entry.per == "all"
    )


def mistakes_in(config: Config) -> Iterator[str]:
    for number, entry in enumerate(config.rate_limits):
        where = f"rate_limits[{number}]"
        if entry.calls > _MAX_CALLS:
            yield f"{where}.calls: expected at most {_MAX_CALLS:,}"
        if not _MIN_SECONDS <= entry.seconds <= _MAX_SECONDS:
            yield f"{where}.seconds: expected from {_MIN_SECONDS} to {_MAX_SECONDS:,}, a year"
        if entry.tools == ():
            yield f"{where}.tools: this is empty; name some tools, or remove it to count all"
        for mistake in mistakes_in_tools(entry.tools or (), "a limit counts every call of a tool"):
            yield f"{where}.{mistake}"


def warnings_about(config: Config) -> Iterator[str]:
    for number, limit in enumerate(limits_of(config)):
        for warning in unknown_tools(limit.tools or (), config):
            yield f"rate_limits[{number}].tools: {warning}"
