"""What a server's command line says about folders: the project, and the one that it starts in."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final

from transports.stdio.system import find_program

from . import system
from .expansion import escaped, has_reference, names_project
from .files import Table
from .mistakes import fold

PROJECT: Final = "${workspaceFolder}"

# These find what to run in the current folder.
_BUILD_TOOLS: Final = frozenset(
    ["uv", "npm", "pnpm", "yarn", "poetry", "pdm", "pipenv", "hatch", "cargo", "go", "make"]
) | {"just", "dotnet", "mvn", "gradle", "bundle", "mix", "bun", "deno"}
# These run what their first operand names.
_RUNNERS = re.compile(r"python[\d.]*|node|(?:ba|z)?sh|npx|uvx|bunx|pipx|tsx|ruby|php|java")
_SUBCOMMANDS: Final = "run", "exec", "tool"
_FOLDER_FLAGS: Final = "--directory", "--project", "--prefix", "-C"
_SCRIPT = re.compile(r"\.(?:[cm]?[jt]s|py|sh|jar|rb|php|dll)\Z")
# A word's value: all of it, or what follows `NAME=`.
_WORD = re.compile(r"(?P<label>[\w-]+=)?(?P<value>.*)", re.DOTALL)
_DOTTED = re.compile(rf"\.\.?(?:[/:{re.escape(os.sep)}]|\Z)")
_HERE: Final = ".", "./", f".{os.sep}"
_ENVIRONMENTS: Final = "VIRTUAL_ENV", "CONDA_PREFIX"


def split_word(word: str) -> tuple[str, str]:
    """Returns a word's `NAME=`, if it has one, and its value."""
    found = _WORD.match(word)
    assert found
    return found["label"] or "", found["value"]


def typed_entry(
    words: Sequence[str], env: Mapping[str, str], cwd: str | None, isolation: str | None
) -> Table:
    """Returns the entry for a command that was typed in the current folder."""
    command, args = system.unquoted(words[0]), list(words[1:])
    if isolation in (None, "project"):
        for index in list(_dots(command, args)):
            args[index] = split_word(args[index])[0] + PROJECT
        env = {name: PROJECT if value in _HERE else value for name, value in env.items()}
    values = [*(split_word(each)[1] for each in args), *env.values()]
    if isolation is None and any(map(names_project, [command, cwd or "", *values])):
        isolation = "project"
    needs_folder = _is_build_tool(command, args) or _has_local_module(args)
    if isolation == "project" and not (cwd or needs_folder):
        args = [label + _absolute_if_path(value) for label, value in map(split_word, args)]
        env = {name: _absolute_if_path(value) for name, value in env.items()}
    elif needs_folder or any(_DOTTED.match(each) or _exists_here(each) for each in values):
        cwd = cwd or "."  # This changes no word, so a subcommand named like a file is safe.
    entry: Table = {"command": _program(command), "args": args, "env": dict(env)}
    entry |= {"cwd": cwd and _absolute(cwd), "isolation": isolation}
    return {key: value for key, value in entry.items() if value}


def typed_sandbox(entry: Table, listed: Mapping[str, Sequence[str]]) -> Table:
    """Returns the `sandbox` for an entry from `typed_entry`. `.` means the same in both."""
    dot = PROJECT if entry.get("isolation") == "project" else _absolute(".")
    return {
        key: [
            each if key == "hosts" else dot if each in _HERE else _absolute(each) for each in values
        ]
        for key, values in listed.items()
        if values
    }


def has_dot_for_project(entry: Table) -> bool:
    return any(True for _ in _dots(*_words_of(entry)))


def has_relative_path(entry: Table) -> bool:
    command, args = _words_of(entry)
    paths = [str(entry[key]) for key in ("cwd", "env_file") if key in entry]
    if isinstance(sandbox := entry.get("sandbox"), dict):
        paths += [
            path for key, listed in sandbox.items() if fold(key) != "hosts" for path in listed
        ]
    return any(_DOTTED.match(split_word(each)[1]) for each in [command, *args]) or any(
        map(is_relative, paths)
    )


def runs_projects_code(entry: Table) -> bool:
    """Tells whether the project, or the folder where it starts, decides what is run."""
    command, args = _words_of(entry)
    if "headers_helper" in entry or system.has_shell(command):  # A shell reads it.
        return True
    # A variable such as NODE_OPTIONS is as good as a program.
    code = [command if os.path.dirname(command) else "", str(entry.get("env_file", ""))]
    for index, word in enumerate(args):
        value = split_word(word)[1]
        is_path = _DOTTED.match(value) or names_project(value)
        if _SCRIPT.search(value) or (is_path and _is_program(command, args, index)):
            code.append(value)
    if _is_build_tool(command, args) and not any(_is_anchored(split_word(e)[1]) for e in args):
        return True
    return any(names_project(each) or is_relative(each) for each in code)


def is_relative(path: str) -> bool:
    return bool(path) and not (_is_anchored(path) or path.startswith(("~", "$")) or "://" in path)


def _is_anchored(path: str) -> bool:
    return bool(Path(path).anchor)


def _words_of(entry: Table) -> tuple[str, list[str]]:
    return str(entry.get("command", "")), list(map(str, entry.get("args", ())))


def _is_build_tool(command: str, args: Sequence[str]) -> bool:
    return system.program_of(command, args)[0] in _BUILD_TOOLS


def _dots(command: str, args: Sequence[str]) -> Iterator[int]:
    """Yields the index of each `.` that is the folder to work on, and not the program to run."""
    for index, word in enumerate(args):
        if split_word(word)[1] in _HERE and not _is_program(command, args, index):
            yield index


def _is_program(command: str, args: Sequence[str], index: int) -> bool:
    name, first = system.program_of(command, args)
    if not (name in _BUILD_TOOLS or _RUNNERS.fullmatch(name)):
        return False
    flag = split_word(args[index])[0].rstrip("=") or args[index - 1]
    return (name in _BUILD_TOOLS and flag in _FOLDER_FLAGS) or all(
        each.startswith("-") or each in _SUBCOMMANDS for each in args[first:index]
    )


def _has_local_module(args: Sequence[str]) -> bool:
    name = args[args.index("-m") + 1].partition(".")[0] if "-m" in args[:-1] else ""
    return bool(name) and (_exists_here(name) or _exists_here(f"{name}.py"))


def _exists_here(word: str) -> bool:
    return is_relative(word) and os.path.exists(word)


def _absolute_if_path(word: str) -> str:
    is_path = _DOTTED.match(word) or (_exists_here(word) and ("." in word or os.path.dirname(word)))
    return _absolute(word) if is_path else word


def _absolute(path: str) -> str:
    if not is_relative(path):
        return path
    # Links stay: a virtual environment's `python` is one.
    here = Path(escaped(os.getcwd()))
    return str(here / path)


def _program(command: str) -> str:
    if os.path.dirname(command):
        return _absolute(command)
    # Only this shell finds a program of its virtual environment, or of this folder.
    found = None if has_reference(command) else find_program(command, os.environ)
    folders = [os.environ[name] for name in _ENVIRONMENTS if os.environ.get(name)]
    folders.append(os.path.join(os.getcwd(), "node_modules"))
    if found and (is_relative(found) or any(map(Path(found).is_relative_to, folders))):
        return escaped(os.path.abspath(found))
    return command
