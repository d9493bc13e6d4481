"""How a window finds the instance, starts it if need be, and asks to be its client."""

import os
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Final

from actors.codes import BUSY
from runtime.control.attaching import check_toolset
from runtime.control.instances import (
    WINDOW_PROTOCOL,
    Instance,
    ask,
    connect,
    running,
    start_lock,
)
from runtime.errors import Error
from transports.identity import LINEAGE, VERSION
from transports.jsonrpc import RpcError, read

from . import failed_start
from .starting import start_instance

# After a failed start, requests get its error for this long, unless the config is saved.
_RETRY_INTERVAL: Final = 5.0
_STOPPING_TIMEOUT: Final = 60.0
_POLL: Final = 0.1


class Joiner:
    def __init__(self, config: Path, project: Path | None, toolset: str | None = None) -> None:
        self._config = config
        self._toolset = toolset
        self._params: dict[str, object] = {
            "window": WINDOW_PROTOCOL,
            "release": VERSION,
            "toolset": toolset and toolset.encode(errors="replace").decode(),
            "lineage": os.environ.get(LINEAGE),
            # Bytes travel as base64, so a name need not be UTF-8.
            "project": project and bytes(project),
        }
        with suppress(OSError):  # It has been deleted.
            self._params["folder"] = os.getcwdb()
        self._failure: tuple[str, float, failed_start.ConfigStamp] | None = None

    def join(self) -> tuple[Instance, socket.socket]:
        """Joins the instance, which it starts if there is none. Raises Error."""
        stamp = failed_start.stamp_of(self._config)
        if self._failure:
            reason, failed_at, failed_stamp = self._failure
            if stamp == failed_stamp and time.monotonic() - failed_at < _RETRY_INTERVAL:
                raise Error(reason)
        try:
            return self.join_running() or self._start_and_join(stamp)
        except (Error, OSError) as error:
            reason = f"The runtime is not available: {error}".encode(errors="replace").decode()
            self._failure = reason, time.monotonic(), stamp
            raise Error(reason) from None

    def join_running(self) -> tuple[Instance, socket.socket] | None:
        """Raises Error if an instance refuses us, or does not answer."""
        with suppress(RpcError):  # It is stopping.
            return self._try_each()
        return None

    def _start_and_join(self, stamp: failed_start.ConfigStamp) -> tuple[Instance, socket.socket]:
        earlier = failed_start.latest(self._config)
        with start_lock(self._config) as lock:
            # Else the windows that waited with us would each try in turn, for seconds each.
            failed = failed_start.latest(self._config)
            if failed and failed != earlier and failed.config_stamp == stamp:
                raise Error(failed.reason)
            try:
                if joined := self._wait_out_stopping():
                    return joined
                start_instance(self._config, lock)
            except Error as error:
                failed_start.save(self._config, stamp, str(error))
                raise
            if joined := self.join_running():
                return joined
        raise Error("it ended at once.")

    def _wait_out_stopping(self) -> tuple[Instance, socket.socket] | None:
        """One that is stopping still holds its port and its servers."""
        deadline = time.monotonic() + _STOPPING_TIMEOUT
        while time.monotonic() < deadline:
            with suppress(RpcError):
                return self._try_each()
            time.sleep(_POLL)
        raise Error("the last instance is still waiting for its calls to end. Try again later.")

    def _try_each(self) -> tuple[Instance, socket.socket] | None:
        """Raises RpcError if the only instances are stopping."""
        stopping = None
        # One that serves stdio ends with its client, and has that client's environment.
        for instance in (each for each in running(self._config) if each.serving != "stdio"):
            try:
                if connection := self._attach(instance):
                    return instance, connection
            except RpcError as error:
                if error.code != BUSY:
                    raise Error(str(error)) from None
                stopping = error
            except TimeoutError:
                raise Error(
                    f"the instance with pid {instance.pid} does not answer. End that process."
                ) from None
            except OSError:
                pass  # It has just ended.
        if stopping:
            raise stopping
        return None

    def _attach(self, instance: Instance) -> socket.socket | None:
        with ExitStack() as stack:
            connection = stack.enter_context(connect(instance))
            answer = ask(connection, "attach", self._params)
            if read(answer, "window", int) is None:
                return None  # Its release knows no windows.
            check_toolset(self._toolset, answer)
            connection.settimeout(None)
            stack.pop_all()
            return connection
