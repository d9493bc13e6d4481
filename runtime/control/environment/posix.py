"""The user's environment on Linux and macOS: that of the login shell."""

import sys

assert sys.platform != "win32"

import marshal
import os
import pwd
import re
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

from .names import KEPT, LOCATIONS, PROXIES

# These come from the desktop session or the machine, and a login shell would not set them again.
_SESSION = (
    "USER LOGNAME SHELL TZ LANG LANGUAGE DISPLAY WAYLAND_DISPLAY XAUTHORITY SSH_AUTH_SOCK "
    "DBUS_SESSION_BUS_ADDRESS XDG_RUNTIME_DIR XDG_CURRENT_DESKTOP XDG_SESSION_TYPE XDG_DATA_DIRS "
    "XDG_CONFIG_DIRS WSL_DISTRO_NAME WSL_INTEROP __CF_USER_TEXT_ENCODING ZDOTDIR"
)
# Elsewhere it is often one shell's own, and goes with that.
_ON_MACOS = "TMPDIR" if sys.platform == "darwin" else ""
_KEPT: Final = KEPT.union(" ".join([_SESSION, PROXIES.lower(), _ON_MACOS]).split())

_SYSTEM_PATH: Final = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
# Where installers put `npx` and `uvx`. Relative ones are in the home folder.
_USUAL_FOLDERS: Final = (
    *(".local/bin", ".cargo/bin", ".volta/bin", ".bun/bin", ".deno/bin", ".npm-global/bin"),
    *(".local/share/mise/shims", ".asdf/shims", ".local/share/fnm/aliases/default/bin"),
    *(".nix-profile/bin", "/opt/homebrew/bin", "/home/linuxbrew/.linuxbrew/bin", "/snap/bin"),
)
# nvm and others are set up only for an interactive shell, whose files are the likelier to hang.
_SHELL_ATTEMPTS: Final = ((("-l", "-i"), 5.0), (("-l",), 2.0), (("-i",), 1.0))
_MAX_OUTPUT: Final = 4 << 20
_OF_THE_SHELL: Final = "_", "SHLVL", "PWD", "OLDPWD"
# It holds no quote or backslash, so that every shell passes it on as it is.
_PRINT_ENVIRONMENT: Final = (
    "import marshal,os,sys;print(sys.argv[1]+marshal.dumps(dict(os.environb)).hex()+sys.argv[1])"
)


def session_environment(ours: Mapping[str, str]) -> dict[str, str]:
    """Returns the part of an environment that is the same in all of a user's windows."""
    found = {"PATH": _SYSTEM_PATH, "HOME": str(Path.home()), "SHELL": "/bin/sh"}
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid())
        found |= {"USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}
    # Many clients pass on only a few variables, and the keyring needs the session bus.
    folder = ours.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    if os.path.exists(f"{folder}/bus"):
        found |= {"XDG_RUNTIME_DIR": folder, "DBUS_SESSION_BUS_ADDRESS": f"unix:path={folder}/bus"}
    return found | {k: v for k, v in ours.items() if v and (k in _KEPT or k.startswith("LC_"))}


def login_environment(
    ours: Mapping[str, str], warn: Callable[[str], None], more_path: str = ""
) -> dict[str, str]:
    """Returns what the login shell makes of the session's environment. This blocks."""
    found = session = session_environment(ours)
    for flags, timeout in _SHELL_ATTEMPTS:
        if printed := _ask_shell([session["SHELL"], *flags], session, timeout):
            found = printed
            break
        warn(f"`{session['SHELL']} {' '.join(flags)}` failed, or took over {timeout:g} s")
    found = {k: v for k, v in found.items() if k not in (*_OF_THE_SHELL, *LOCATIONS)}
    found |= {name: session[name] for name in LOCATIONS if name in session}
    return found | {"PATH": _completed_path(found, more_path)}


def adopt_environment(environment: Mapping[str, str]) -> None:
    """Makes it this process's own."""
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()


def _ask_shell(shell: list[str], environment: dict[str, str], timeout: float) -> dict[str, str]:
    """Returns nothing if it fails. What its files print is skipped, and they get no input."""
    mark = f"-{os.urandom(8).hex()}-"
    command = shlex.join([sys.executable, "-ISc", _PRINT_ENVIRONMENT, mark])
    try:
        process = subprocess.Popen(
            [*shell, "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=environment["HOME"] if os.path.isdir(environment["HOME"]) else "/",
            env=environment,
            start_new_session=True,
        )
    except OSError:
        return {}
    with process:
        assert process.stdout
        printed = _read_between(process.stdout.fileno(), mark.encode(), timeout)
        with suppress(OSError):
            if printed:
                process.kill()  # What its files started, such as an agent, may be needed.
            else:
                os.killpg(process.pid, signal.SIGKILL)
    variables = marshal.loads(bytes.fromhex(printed.decode())) if printed else {}
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}


def _read_between(descriptor: int, mark: bytes, timeout: float) -> bytes:
    """The end of output may never come, since the shell's children keep the pipe."""
    deadline, output = time.monotonic() + timeout, b""
    while not (found := re.search(b"%b([0-9a-f]+)%b" % (mark, mark), output)):
        left = deadline - time.monotonic()
        if (
            left <= 0
            or len(output) > _MAX_OUTPUT
            or not select.select([descriptor], [], [], left)[0]
        ):
            return b""
        if not (data := os.read(descriptor, 1 << 16)):
            return b""
        output += data
    return found[1]


def _completed_path(environment: Mapping[str, str], more: str) -> str:
    home = Path(environment["HOME"])
    nvm = Path(environment.get("NVM_DIR") or home / ".nvm")
    usual = [*(home / each for each in _USUAL_FOLDERS), *_nvm_folder(nvm)]
    usual.append(Path(sys.executable).parent)
    given = f"{environment.get('PATH', '')}:{more}:{_SYSTEM_PATH}".split(":")
    folders = [*filter(os.path.isabs, given), *map(str, filter(os.path.isdir, usual))]
    return ":".join(dict.fromkeys(folders))


def _nvm_folder(nvm: Path) -> list[Path]:
    """Returns the newest version that the default alias names, or else the newest of all."""
    wanted: list[int] = []
    with suppress(OSError, ValueError):
        wanted = _numbers((nvm / "alias/default").read_text())

    def rank(folder: Path) -> tuple[bool, list[int]]:
        version = _numbers(folder.parent.name)
        return version[: len(wanted)] == wanted, version

    return sorted(nvm.glob("versions/node/*/bin"), key=rank)[-1:]


def _numbers(version: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", version)]
