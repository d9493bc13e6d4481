"""The limit on the members of an object that is decoded into `Fields`.

Each member costs a hundred times the few bytes that it may take on the wire. msgspec checks a
length only once it has decoded everything, so big input is decoded with a hook that counts.
"""

import itertools
from collections.abc import Callable
from typing import Any, Final

import msgspec
from msgspec import Raw

MAX_MEMBERS: Final = 1000
# About what one member takes in memory, with the copies that are made of it.
MEMBER_SIZE: Final = 256
# A member takes at least 5 bytes, as in `"":0,`, so smaller input cannot pass the limit.
SMALL: Final = 5 * MAX_MEMBERS


class CountedKey(str):
    __slots__ = ()


def key_counter() -> Callable[[type, str], CountedKey]:
    """Returns a `dec_hook` for one decoding, which raises at the first key past the limit."""
    numbers = itertools.count(1)

    def count(kind: type, key: str) -> CountedKey:
        if next(numbers) > MAX_MEMBERS:
            raise ValueError(f"an object has over {MAX_MEMBERS} members")
        return CountedKey(key)

    return count


def with_plain_keys(fields: dict[Any, Raw]) -> dict[str, Raw]:
    return {str(key): value for key, value in fields.items()}


_decode_small: Final = msgspec.json.Decoder(dict[str, Raw]).decode


def decode_members(data: Raw) -> dict[str, Raw]:
    """Raises DecodeError."""
    if len(data) > SMALL:
        counted = msgspec.json.decode(data, type=dict[CountedKey, Raw], dec_hook=key_counter())
        return with_plain_keys(counted)
    return _decode_small(data)
