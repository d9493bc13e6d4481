"""One process's sandbox, made with bubblewrap, from before it starts until after it has ended."""

import sys

assert sys.platform == "linux"

import marshal
import os
import shutil
import socket
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Final, Self

import trio

from ..descriptors import RECEIVE_SIZE
from ..stdio.command import Command
from ..stdio.system.process_tree import kill_group
from . import first_process, seccomp
from .hosts import loopback_ports
from .layout import lay_out
from .paths import is_inside, resolve
from .proxy import serve_proxy
from .replacements import ReplacementWatch
from .settings import Sandbox, SandboxError

# Not --die-with-parent, which ends the sandbox with the thread that started it, and with no TERM.
# Not --new-session either: the launcher's has no terminal, and its signals go to that group.
_ISOLATION: Final = "--unshare-all", "--unshare-user", "--cap-drop", "ALL"
_MAX_ARGUMENTS: Final = 9000  # As in bwrap.
_NAMESPACES_REMEDY: Final = (
    "The system must allow user namespaces. On Ubuntu, give bwrap an AppArmor profile that allows "
    "`userns`. In a container, run the runtime outside it, or remove `sandbox`"
)


class Confinement:
    """The launcher starts `command` with the descriptors in `passed`, and then calls `connect`."""

    command: Command
    passed: Sequence[int]
    end_reason: str | None = None

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._resources = ExitStack()
        self._theirs = self._resources.enter_context(ExitStack())
        self._watch: ReplacementWatch | None = None
        self._serving = trio.CancelScope(shield=True)
        self._served: trio.Event | None = None

    @classmethod
    async def prepare(cls, sandbox: Sandbox, command: Command) -> Self:
        """Raises OSError. The caller must call `aclose`."""
        confinement = cls(sandbox)
        try:
            await trio.to_thread.run_sync(confinement._prepare, command)
        except BaseException:
            await confinement.aclose()
            raise
        return confinement

    def _prepare(self, command: Command) -> None:
        bubblewrap = _find_bubblewrap(self._sandbox)
        layout = lay_out(self._sandbox, command)
        if layout.watched:
            self._watch = ReplacementWatch(layout.watched, layout.mounts.shows)
            self._resources.callback(self._watch.close)

        self._channel, theirs = socket.socketpair()
        self._resources.enter_context(self._channel)
        self._theirs.enter_context(theirs)
        filter_end, writing = os.pipe()
        self._theirs.callback(os.close, filter_end)
        with open(writing, "wb") as pipe:
            pipe.write(seccomp.program(allows_unix_sockets=layout.allows_unix_sockets))
        self.passed = theirs.fileno(), filter_end

        argv = [
            *(bubblewrap, *_ISOLATION, "--seccomp", filter_end, *layout.mounts.options()),
            *("--chdir", layout.cwd, "--", layout.python, "-I", "-S", "-X", "utf8"),
            *(first_process.__file__, theirs.fileno()),
        ]
        if len(argv) > _MAX_ARGUMENTS:
            raise SandboxError(
                "its sandbox lists more paths than bwrap takes; list a folder that holds them"
            )
        # bwrap itself runs unconfined, so it gets none of the server's variables, as LD_PRELOAD.
        self.command = Command(list(map(str, argv)), {}, command.cwd)
        self._ports = sorted(loopback_ports(self._sandbox.hosts))
        self._request = marshal.dumps((list(command.argv), dict(layout.env), self._ports))

    async def connect(self, group: int, errors: trio.abc.ReceiveStream) -> None:
        """Waits until the command runs in the sandbox. Raises OSError if it never will."""
        self._group = group
        self._theirs.close()
        with trio.socket.from_stdlib_socket(self._channel) as channel:
            descriptors: list[int] = []
            with suppress(trio.BrokenResourceError, ConnectionError):
                stream = trio.SocketStream(channel)
                await stream.send_all(self._request)
                await stream.send_eof()
                await trio.lowlevel.wait_readable(channel)
                _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1 + len(self._ports))
            self._listeners = [self._adopt(each) for each in descriptors]
            if not descriptors:
                raise await _failure_from(errors)
            if number := await channel.recv(RECEIVE_SIZE):
                raise OSError(int(number), os.strerror(int(number)))

    def _adopt(self, descriptor: int) -> socket.socket:
        os.set_inheritable(descriptor, False)
        return self._resources.enter_context(socket.socket(fileno=descriptor))

    async def serve(self) -> None:
        """Serves the sandbox's network, and keeps its hidden files hidden, until `aclose`.

        It goes on when it is cancelled, since a process that is being stopped still runs.
        """
        if self._serving.cancel_called:
            return
        with self._serving:
            self._served = trio.Event()
            try:
                await self._serve()
            finally:
                self._served.set()

    async def _serve(self) -> None:
        proxy, *forwarded = self._listeners
        ports = {each.getsockname()[1]: each for each in forwarded}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve_proxy, self._sandbox, proxy, ports)
            if self._watch:
                path = await self._watch.wait()
                self.end_reason = f"{path} was saved, and only a new sandbox can hide it"
                kill_group(self._group)

    async def aclose(self) -> None:
        """This cannot be cancelled."""
        self._serving.cancel()
        with trio.CancelScope(shield=True):
            if self._served is not None:
                await self._served.wait()
            await trio.to_thread.run_sync(self._resources.close, limiter=trio.CapacityLimiter(1))


def _find_bubblewrap(sandbox: Sandbox) -> str:
    # It runs unconfined, so it must not come from a folder such as a project's `.venv/bin`.
    untrusted = [resolve(each).real for each in (*sandbox.write, *sandbox.untrusted)]
    folders = [each for each in os.get_exec_path() if not _passes_through(Path(each), untrusted)]
    if not (found := shutil.which("bwrap", path=os.pathsep.join(folders))):
        raise SandboxError(
            "its sandbox needs bwrap, which is in no folder on the PATH that sandboxes cannot "
            "write; install the package bubblewrap"
        )
    return os.path.abspath(found)


def _passes_through(path: Path, folders: Collection[Path]) -> bool:
    real, links = resolve(path)
    return any(is_inside(each, folders) for each in (real, *links))


async def _failure_from(errors: trio.abc.ReceiveStream) -> SandboxError:
    said = bytes(await errors.receive_some(RECEIVE_SIZE)).decode(errors="replace").strip()
    return SandboxError(f"its sandbox could not be made ({said}). {_NAMESPACES_REMEDY}")
