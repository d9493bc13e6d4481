"""Expansion of `${VAR}`, `${secret:NAME}`, `${file:PATH}`, and the forms that editors add."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final
from urllib.parse import quote

import attrs

from transports import files
from transports.credentials import secret_store
from transports.link import Unreachable
from transports.stdio.system import variable_name

from .backslashes import with_literal_paths
from .text_files import decoded, with_plain_line_ends

_REFERENCE = re.compile(
    r"\$(?P<escaped>\$)?\{(?:file:(?!-)(?P<file>[^{}]++)|"
    r"dotenv:(?P<key>\w++):(?P<dotenv>[^{}]++)|"
    rf"(?:secret:(?P<secret>{secret_store.NAME.pattern})|"
    r"(?:(?P<source>env|input):)?(?P<name>[A-Za-z_][\w.-]*(?:\([Xx]86\))?|/))"
    r"(?::-(?P<default>(?:[^{}]|\{[^{}]*\})*+))?)\}"
)
_PROJECT = re.compile(r"(?<!\$)\$\{workspaceFolder(?:Basename)?[:}]")
_VARIABLE = re.compile(r"(?<!\$)\$\{(?:env:)?([A-Za-z_][\w.-]*)(?=:-|\})")
_SECRET = re.compile(rf"(?<!\$)\$\{{secret:({secret_store.NAME.pattern})")
_MAX_FILE_LENGTH = 64 << 10

NO_SECRETS: Final = (
    "a project's or a plugin's file may not read your stored secrets; "
    "if you trust the entry, copy it into a config of your own"
)


def escaped(text: str) -> str:
    """Returns the text that expands to this one."""
    return _REFERENCE.sub(r"$\g<0>", text)


def variables_named(text: str) -> list[str]:
    return _VARIABLE.findall(text)


def has_reference(text: str) -> bool:
    return bool(_REFERENCE.search(text))


def names_project(text: str) -> bool:
    return bool(_PROJECT.search(text))


def secrets_named(text: str) -> list[str]:
    return _SECRET.findall(text)


class Unresolved(Exception):
    """An entry needs a variable, a file or a value that is missing or unusable."""

    def __init__(self, reason: str, awaited: Path | None = None) -> None:
        super().__init__(reason)
        self.awaited = awaited  # A file whose saving may cure it.


def read_env_file(path: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        text = with_plain_line_ends(decoded(files.read_bytes(path)))
    except (OSError, UnicodeError) as error:
        raise Unresolved(f"its env_file {path} cannot be read: {_reason(error)}", path) from None
    values = dotenv_values(stream=io.StringIO(with_literal_paths(text)))
    return {name: value for name, value in values.items() if value is not None}


def variable_in(variables: Mapping[str, str], name: str) -> str | None:
    """Finds a variable in any spelling that this system takes for its name."""
    if name in variables:
        return variables[name]
    wanted = variable_name(name)
    return next((variables[each] for each in variables if variable_name(each) == wanted), None)


def _reason(error: OSError | UnicodeError) -> str | None:
    return error.strerror if isinstance(error, OSError) else f"it is {error}"


@attrs.frozen(repr=False)
class Expander:
    """Expands texts, and remembers what it put in. `attrs.evolve` gives one that has not."""

    environ: Mapping[str, str]
    folder: Path  # Paths are relative to it. It also stands for the project if there is none.
    project: Path | None = None
    config_variables: Mapping[str, str] = {}  # From the top-level `env_file`.
    entry_variables: Mapping[str, str] = {}  # From the entry's own.
    reads_secrets: bool = False
    refuses_empty: bool = False
    # Each file that a reference has read. The copies of an expander share this.
    files: set[Path] = attrs.field(factory=set)
    # The variables that were put in, which may be secrets.
    used: dict[str, str] = attrs.field(init=False, factory=dict)
    # Each stored secret that was asked for, with its value if it has one.
    secrets: dict[str, str | None] = attrs.field(init=False, factory=dict)
    # The entry's variables that lost to a default.
    passed_over: set[str] = attrs.field(init=False, factory=set)

    def text(self, text: str) -> str:
        return _REFERENCE.sub(self._filled if self.refuses_empty else self._value, text)

    def learn_from(self, other: "Expander") -> None:
        self.used.update(other.used)
        self.secrets.update(other.secrets)
        self.passed_over.update(other.passed_over)

    def url(self, text: str) -> str:
        """The name of a project must not add to a URL's query, or end it."""

        def value(found: re.Match[str]) -> str:
            is_project = self.project and _PROJECT.match(found[0])
            return quote(os.fsencode(self._value(found))) if is_project else self._value(found)

        return _REFERENCE.sub(value, text)

    def path(self, path: Path | str) -> Path:
        text = path if isinstance(path, str) else path.as_posix()  # That keeps a `${/}` as it is.
        return self.folder / os.path.expanduser(self.text(text))

    def secret(self, name: str) -> str | None:
        if not self.reads_secrets:
            raise Unresolved(NO_SECRETS)
        self.secrets[name] = None
        try:
            self.secrets[name] = secret_store.read(name)
        except Unreachable as error:
            reason = f"the secret {name} cannot be read: {error}"
            raise Unresolved(reason, secret_store.secrets_file()) from None
        return self.secrets[name]

    def _filled(self, found: re.Match[str]) -> str:
        if not (value := self._value(found)).strip():
            raise Unresolved(f"{found[0]} is empty; give it a value, or remove what names it")
        return value

    def _value(self, found: re.Match[str]) -> str:
        name, default = found["name"], found["default"]
        if found["escaped"]:
            return found[0][1:]
        if found["file"]:
            return self._content(self._file(found["file"]))
        if key := found["key"]:
            self.used[key] = variable_in(read_env_file(self._file(found["dotenv"])), key) or ""
            return self.used[key]
        if found["secret"]:
            return self._secret_or(found["secret"], default)
        if not found["source"] and (builtin := self._builtin(name)) is not None:
            return builtin
        if found["source"] == "input":  # VS Code would prompt for it. We never prompt.
            name = re.sub(r"\W", "_", name).upper()
        return self._variable_or(name, default)

    def _file(self, name: str) -> Path:
        self.files.add(path := self.path(name))
        return path

    def _builtin(self, name: str) -> str | None:
        return {
            "workspaceFolder": str(self.project or self.folder),
            "workspaceFolderBasename": (self.project or self.folder).name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }.get(name)

    def _secret_or(self, name: str, default: str | None) -> str:
        if (value := self.secret(name)) is not None:
            return value
        if default is not None:
            return self.text(default)
        reason = f"the secret {name} is not set; run `runtime secret set {name}`"
        raise Unresolved(reason, secret_store.secrets_file())

    def _variable_or(self, name: str, default: str | None) -> str:
        # An entry's file comes after a default, so that entries from before it fed any keep theirs.
        own = self.entry_variables if default is None else {}
        sources = self.environ, own, self.config_variables
        found = (variable_in(each, name) for each in sources)
        value = next((each for each in found if each is not None), None)
        if not value and default is not None:
            if variable_in(self.entry_variables, name) not in (None, default):
                self.passed_over.add(name)
            return self.text(default)
        if value is None:
            raise Unresolved(
                f"the variable {name} is not set; set it, or give a default: ${{{name}:-value}}"
            )
        self.used[name] = value
        return value

    def _content(self, path: Path) -> str:
        try:
            if len(data := files.read_bytes(path, _MAX_FILE_LENGTH + 1)) > _MAX_FILE_LENGTH:
                raise Unresolved(f"the file {path} is over the limit of 64 KiB")
            text = with_plain_line_ends(decoded(data))
        except (OSError, UnicodeError) as error:
            raise Unresolved(f"the file {path} cannot be read: {_reason(error)}") from None
        self.used[f"the secret in {path}"] = text.strip()
        return text.strip()
