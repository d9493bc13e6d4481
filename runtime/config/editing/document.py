"""A TOML or JSON file that is being changed."""

import codecs
import json
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any, Final

import filelock

from transports import paths, storage

from ..files import Table, is_json, parse_table, read_bytes
from ..mistakes import ConfigError
from . import json_text, toml_text

_LOCK_TIMEOUT: Final = 60.0


class Document:
    """Its text changes only where `table` does. Every method raises ConfigError."""

    def __init__(self, path: Path) -> None:
        """A file that does not exist is read as an empty one."""
        self.path = path
        self._original = read_bytes(path) if os.path.exists(path) else b""
        self.table = parse_table(self._original, path)
        self._text = self._original.decode("utf-8-sig")
        self._newline = "\r\n" if "\r\n" in self._text else "\n"
        self.is_json = is_json(path, self._text)
        self._syntax = json_text if self.is_json else toml_text

    def get(self, keys: Sequence[str]) -> Any:
        value: Any = self.table
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def set(self, keys: Sequence[str], value: Any) -> None:
        if (old := self.get(keys)) == value:
            return
        if isinstance(old, dict):
            self.remove(keys)
        self._parent(keys)[keys[-1]] = value
        self._text = self._syntax.with_value(self._text, keys, value, self._newline)

    def remove(self, keys: Sequence[str]) -> None:
        del self._parent(keys)[keys[-1]]
        self._text = self._syntax.without(self._text, keys)

    def change_list(
        self, keys: Sequence[str], *, add: Sequence[str] = (), remove: Sequence[str] = ()
    ) -> None:
        if (items := self.get(keys)) is None:
            return self.set(keys, list(add))
        if not isinstance(items, list):
            raise ConfigError(self.path, f"`{'.'.join(keys)}` is not a list")
        removed = [index for index, each in enumerate(items) if each in remove]
        added = [each for each in add if each not in items]
        items[:] = [each for each in items if each not in remove] + added
        self._text = self._syntax.with_items(self._text, keys, removed, added, self._newline)

    def comment(self, keys: Sequence[str], line: str) -> None:
        if not self.is_json:  # Not every reader of JSON takes comments.
            self._text = toml_text.with_comment(self._text, keys, line)

    @property
    def is_changed(self) -> bool:
        return self._data != self._original

    def reread(self) -> Table:
        """Returns what the new text says, having checked that it says what was meant."""
        try:
            table = parse_table(self._data, self.path)
            if _canonical(table) == _canonical(self.table):
                return table
        except ConfigError:
            pass
        raise ConfigError(self.path, "this change cannot be made safely; make it in an editor")

    def check_writable(self) -> None:
        if os.path.exists(self.path) and not os.access(self.path, os.W_OK):
            raise ConfigError(self.path, "the file is read-only")

    def save(self) -> None:
        self.reread()
        self.check_writable()
        target = Path(os.path.realpath(self.path))
        with _explaining_write_errors(self.path):
            target.parent.mkdir(parents=True, exist_ok=True)
            storage.write_atomically(target, self._data, self._mode())

    def back_up(self) -> Path | None:
        """Copies the file as it was read, if it had content. Returns the copy."""
        if not self._original:
            return None
        name = f"{self.path.name}.{time.strftime('%Y%m%d-%H%M%S')}"
        copies = (self.path.with_name(f"{name}{f'-{n}' * bool(n)}.bak") for n in count())
        copy = next(each for each in copies if not os.path.lexists(each))
        with _explaining_write_errors(copy):
            storage.write_atomically(copy, self._original, 0o600)  # It may hold keys for good.
        return copy

    @property
    def _data(self) -> bytes:
        bom = codecs.BOM_UTF8 if self._original.startswith(codecs.BOM_UTF8) else b""
        return bom + self._text.encode(errors="surrogatepass")

    def _mode(self) -> int:
        # A new file is private, since entries often hold keys.
        return stat.S_IMODE(self.path.stat().st_mode) if self.path.exists() else 0o600

    def _parent(self, keys: Sequence[str]) -> Table:
        table = self.table
        for depth, key in enumerate(keys[:-1], 1):
            if table.get(key) is None:
                table[key] = {}
            if not isinstance(table := table[key], dict):
                raise ConfigError(self.path, f"`{'.'.join(keys[:depth])}` is not a table")
        return table


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps our other commands from changing a file. The lock is not put in a client's folder."""
    folder = storage.state_folder() / "locks"
    with _explaining_write_errors(folder):
        storage.make_private(folder)
        name = storage.digest(os.fsencode(paths.comparable(os.path.realpath(path))))
        held = filelock.FileLock(folder / name).acquire(timeout=_LOCK_TIMEOUT)
    with held:
        yield


@contextmanager
def _explaining_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(path, f"it cannot be written: {error.strerror or error}") from None


def _canonical(table: Table) -> str:
    def pruned(value: Any) -> Any:  # In TOML a table may vanish with its last member.
        if not isinstance(value, dict):
            return value
        return {key: rest for key, each in value.items() if (rest := pruned(each)) != {}}

    def plain(value: object) -> object:
        return float(value) if isinstance(value, Decimal) else str(value)

    return json.dumps(pruned(table), sort_keys=True, default=plain)
