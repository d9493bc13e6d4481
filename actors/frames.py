"""Frames, in which the runtime and its worker processes exchange messages: a length, then bytes.

Workers import this, so it needs only the standard library. `worker_process.py` is the other end.
"""

import struct
from typing import BinaryIO, Final

LENGTH: Final = struct.Struct("!Q")


def write_frame(pipe: BinaryIO, data: bytes) -> None:
    pipe.writelines([LENGTH.pack(len(data)), data])
    pipe.flush()


def read_frame(pipe: BinaryIO) -> bytes | None:
    """Return None once the runtime has gone."""
    head = pipe.read(LENGTH.size)
    return pipe.read(*LENGTH.unpack(head)) if head else None
