"""What a program needs in order to run: the system's files, and its own installation.

An installation is found from where its program is. What only may belong to it is left out, since
a user can list more, but would not notice that too much shows.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from .paths import resolve

_SYSTEM: Final = "usr bin sbin lib lib32 lib64 libx32 nix/store gnu/store var/lib/ca-certificates"
# By name, because other files there hold passwords and keys.
_IN_ETC: Final = (
    "alternatives ld.so.cache ld.so.conf ld.so.conf.d ld-musl-* passwd group nsswitch.conf hosts "
    "services protocols localtime timezone os-release mime.types terminfo fonts java* python3* "
    "ssl/certs ssl/cert.pem ssl/ca-bundle.pem ssl/openssl.cnf ca-certificates crypto-policies "
    "pki/ca-trust pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf"
)
# A project may have a `bin` too, so the rest of such a folder shows only if a file marks its kind.
_IN_PREFIX: Final = "bin", "lib", "lib64", "libexec", "include"
_IN_MARKED_PREFIX: Final = {
    "pyvenv.cfg": ("share",),
    "conda-meta": ("share", "ssl"),
    "release": ("conf",),  # A JDK.
}
_ALSO_RUNS: Final = {"uvx": ("uv",), "uv": ("python3",)}
_INTERPRETER: Final = re.compile(
    r"(python|pypy|node|bun|deno|ruby|perl|php|java|(ba|z|da)?sh)[\d.]*"
)
_CODE_FLAG: Final = re.compile(r"-[A-Za-z]*c")
# Options of Python, Node and uv whose value is the next word.
_TAKES_VALUE: Final = "-X -W -r --require --import --loader --env-file --with --python"
_HEAD_SIZE: Final = 4096
_MAX_MANIFEST_SIZE: Final = 2**20


def system_paths() -> Iterator[Path]:
    yield from (Path("/", name) for name in _SYSTEM.split())
    for pattern in _IN_ETC.split():
        yield from Path("/etc").glob(pattern) if "*" in pattern else [Path("/etc", pattern)]


class Installation:
    """The programs that a command runs, and the other paths that these need."""

    def __init__(self, search_path: str, cwd: Path, home: Path) -> None:
        self._search_path = os.pathsep.join(str(cwd / each) for each in search_path.split(":"))
        self._cwd = cwd
        # Unrelated programs and files share these.
        self._shared = {*home.parents, home, home / ".local"}
        self._home = home
        self.programs: set[Path] = set()  # Each is an executable file.
        self.paths: set[Path] = set()

    def add_command(self, argv: Sequence[str]) -> None:
        self.add_program(argv[0])
        # The argument of `-m` is no file, and what follows it is the program's own.
        if os.path.isfile(script := self._cwd / _script_of(argv)):
            self.paths |= {script, *self._package_of(script)}

    def add_program(self, name: str) -> None:
        found = shutil.which(self._cwd / name if os.sep in name else name, path=self._search_path)
        if not found or (program := Path(found)) in self.programs:
            return
        self.programs.add(program)
        real, links = resolve(program)
        # A virtual environment's `python` is a link, and both ends are needed.
        for file in *filter(os.path.isfile, links), real:
            self.paths.update(self._around(file.parent), self._package_of(file))
            if base := _base_python(file.parent.parent):
                self.add_program(base)
        for other in _ALSO_RUNS.get(real.name, ()):
            self.add_program(str(real.with_name(other)))
            self.add_program(other)
        for interpreter in _interpreters(real):
            self.add_program(interpreter)

    def _around(self, folder: Path) -> Iterator[Path]:
        prefix = folder.parent
        if folder == self._home / ".local/bin":
            yield prefix / "lib"  # Where `pip install --user` puts packages.
        elif prefix in self._shared:
            return
        elif folder.name == "shims":  # Of a version manager, such as pyenv.
            yield prefix
        elif folder.name == "bin":
            yield from map(prefix.joinpath, _IN_PREFIX)
            for mark, names in _IN_MARKED_PREFIX.items():
                if os.path.exists(prefix / mark):
                    yield from map(prefix.joinpath, (mark, *names))

    def _package_of(self, script: Path) -> Iterator[Path]:
        """Yields the folder of the Node package that a script is the entry of, if there is one."""
        for folder in reversed(script.parents):
            if folder.name == "node_modules":
                yield folder
                return
        for folder in script.parents:
            if folder not in self._shared and script in _entry_points(folder):
                yield folder


def _script_of(argv: Sequence[str]) -> str:
    """Returns the first operand of an interpreter, or nothing."""
    name, words = os.path.basename(argv[0]), iter(argv[1:])
    if name in ("uv", "deno", "bun") and "run" in argv[1:2]:
        next(words)
    elif not _INTERPRETER.fullmatch(name):
        return ""
    for word in words:
        # What follows `-c` is code, even if it reads as a path. For `Bash` a model writes it.
        if _CODE_FLAG.fullmatch(word):
            break
        if word in _TAKES_VALUE.split():
            next(words, None)
        elif not word.startswith("-"):
            return word
    return ""


def _read(file: Path, size: int) -> str:
    if os.path.isfile(file):  # A pipe would block.
        with suppress(OSError), open(file, errors="replace") as text:
            return text.read(size)
    return ""


def _interpreters(program: Path) -> list[str]:
    line = _read(program, _HEAD_SIZE).partition("\n")[0]
    words = line.removeprefix("#!").split() if line.startswith("#!") else []
    if words and os.path.basename(words[0]) == "env":
        return [word for word in words[1:] if not word.startswith("-") and "=" not in word][:1]
    return words[:1]


def _base_python(prefix: Path) -> str | None:
    found = re.search(r"^home *= *(.+)$", _read(prefix / "pyvenv.cfg", _HEAD_SIZE), re.MULTILINE)
    return f"{found[1]}/python3" if found else None


def _entry_points(package: Path) -> list[Path]:
    try:
        manifest = json.loads(_read(package / "package.json", _MAX_MANIFEST_SIZE))
        commands = manifest.get("bin")
        names = [manifest.get("main"), *(commands.values() if isinstance(commands, dict) else ())]
    except (ValueError, AttributeError, RecursionError):
        return []
    return [package / name for name in (*names, commands) if isinstance(name, str)]
