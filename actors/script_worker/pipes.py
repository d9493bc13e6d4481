"""The worker's end of its pipes to the endpoint."""

import sys

import msgspec

from .messages import LENGTH, WorkerMessage


def send(message: WorkerMessage) -> None:
    data = msgspec.json.encode(message)
    sys.stdout.buffer.writelines([LENGTH.pack(len(data)), data])
    sys.stdout.buffer.flush()


def receive() -> bytes:
    if not (head := sys.stdin.buffer.read(LENGTH.size)):
        sys.exit()  # The runtime has gone.
    return sys.stdin.buffer.read(*LENGTH.unpack(head))
