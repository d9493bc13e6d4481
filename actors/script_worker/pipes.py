"""The worker's end of its pipes to the endpoint."""

import sys

import msgspec

from actors.frames import read_frame, write_frame

from .messages import WorkerMessage


def send(message: WorkerMessage) -> None:
    write_frame(sys.stdout.buffer, msgspec.json.encode(message))


def receive() -> bytes:
    if (data := read_frame(sys.stdin.buffer)) is None:
        sys.exit()
    return data
