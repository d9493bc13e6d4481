"""The seccomp filter of a sandbox. It refuses the system calls that reach past namespaces."""

import sys

assert sys.platform == "linux"

import errno
import os
import socket
import struct
from collections.abc import Iterable
from typing import Final, NamedTuple

from .settings import SandboxError


class _Architecture(NamedTuple):
    audit_arch: int
    socket: int
    socketpair: int
    clone: int
    unshare: int
    keyrings: tuple[int, ...]  # add_key, request_key and keyctl.


_ARCHITECTURES: Final = {
    "x86_64": _Architecture(0xC000003E, 41, 53, 56, 272, (248, 249, 250)),
    "aarch64": _Architecture(0xC00000B7, 198, 199, 220, 97, (217, 218, 219)),
}
_IO_URING_SETUP, _CLONE3 = 425, 435
_X32_CALL: Final = 0x40000000
_CLONE_NEWUSER: Final = 0x10000000
# Offsets in seccomp(2)'s `struct seccomp_data`. Both architectures put the low word first.
_NUMBER, _ARCH, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
# Classic BPF's operations.
_LOAD, _EQUALS, _HAS_BITS, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000

_INSTRUCTION: Final = struct.Struct("=HBBI")


def program(*, allows_unix_sockets: bool) -> bytes:
    """Returns the filter as bubblewrap's `--seccomp` reads it. Raises SandboxError."""
    machine = os.uname().machine
    if not (arch := _ARCHITECTURES.get(machine)):
        raise SandboxError(f"no sandbox can be made on {machine}; use a container instead")
    unknown, denied, allow = _fail(errno.ENOSYS), _fail(errno.EPERM), _step(_RETURN, _ALLOW)

    # The others include AF_VSOCK, which reaches a virtual machine's host from any namespace.
    families = [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK]
    families += [socket.AF_UNIX] if allows_unix_sockets else []
    new_socket = (
        _step(_LOAD, _FIRST_ARGUMENT) + _if_any(families, allow) + _fail(errno.EAFNOSUPPORT)
    )
    # One of a pair of datagram sockets can still send to any path. SOCK_RAW has that bit too.
    new_pair = _step(_LOAD, _SECOND_ARGUMENT) + _if(_HAS_BITS, socket.SOCK_DGRAM, denied) + allow
    # From a namespace of its own, a process could delete a file that a mount hides in ours.
    new_namespace = _step(_LOAD, _FIRST_ARGUMENT) + _if(_HAS_BITS, _CLONE_NEWUSER, denied) + allow
    calls = [
        _step(_LOAD, _NUMBER),
        _if(_HAS_BITS, _X32_CALL, unknown),
        # No filter sees what the first two are asked to do. Libraries fall back to older calls.
        _if_any([_CLONE3, _IO_URING_SETUP, *arch.keyrings], unknown),
        _if_any([arch.clone, arch.unshare], new_namespace),
        _if_any([arch.socket], new_socket),
        _if_any([] if allows_unix_sockets else [arch.socketpair], new_pair),
        allow,
    ]
    return _step(_LOAD, _ARCH) + _if(_EQUALS, arch.audit_arch, b"".join(calls)) + unknown


def _step(operation: int, operand: int, skip_if_false: int = 0) -> bytes:
    return _INSTRUCTION.pack(operation, 0, skip_if_false, operand)


def _fail(number: int) -> bytes:
    return _step(_RETURN, _ERRNO | number)


def _if(test: int, operand: int, then: bytes) -> bytes:
    """Every path through `then` must return."""
    return _step(test, operand, len(then) // _INSTRUCTION.size) + then


def _if_any(values: Iterable[int], then: bytes) -> bytes:
    return b"".join(_if(_EQUALS, value, then) for value in values)
