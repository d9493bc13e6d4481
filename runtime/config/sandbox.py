"""Validates and expands the `sandbox` of a server, and that of `[builtin]`."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import attrs

from actors.permissions import BUILTIN

from .expansion import Expander, Unresolved, has_reference, variables_named
from .model import Config, ListedPath, SandboxConfig

# Not `[`, which many real folders have in their names.
_GLOB = re.compile(r"[*?]")


def sandboxes_of(config: Config) -> dict[str, SandboxConfig]:
    """Returns each by its server's name."""
    sections = {name: each.sandbox for name, each in config.servers.items() if each.sandbox}
    if config.builtin and config.builtin.sandbox:
        sections[BUILTIN] = config.builtin.sandbox
    return sections


def mistakes_in(section: SandboxConfig | None) -> Iterator[str]:
    """Checks a section as it is written."""
    if not section:
        return
    for key, paths in ("read", section.read), ("write", section.write):
        for index, path in enumerate(paths):
            if _GLOB.search(str(path)):
                yield (
                    f"sandbox.{key}[{index}]: a path cannot hold `*` or `?`; "
                    "name a file, or a folder, which includes all that is in it"
                )
    for index, host in enumerate(section.hosts):
        if not has_reference(host) and (mistake := _mistake_in_host(host)):
            yield f"sandbox.hosts[{index}]: {mistake}"


def expanded(section: SandboxConfig, expand: Expander) -> SandboxConfig:
    """Raises Unresolved, also for an empty variable: `${DATA}/` must not come to mean `/`."""
    strict = attrs.evolve(expand, refuses_empty=True)
    try:
        section = SandboxConfig(
            read=tuple(_path(each, strict) for each in section.read),
            write=tuple(_path(each, strict) for each in section.write),
            hosts=tuple(strict.text(each).strip() for each in section.hosts),
            written_hosts=section.written_hosts or section.hosts,
        )
    except Unresolved as problem:
        raise Unresolved(f"in its sandbox, {problem}", problem.awaited) from None
    finally:
        expand.learn_from(strict)
    for index, host in enumerate(section.hosts):
        if mistake := _mistake_in_host(host):
            raise Unresolved(f"sandbox.hosts[{index}], once expanded: {mistake}")
    return section


def without_variables(section: SandboxConfig) -> SandboxConfig:
    """Returns the part of a section that can be expanded before its variables are known."""
    return SandboxConfig(
        read=tuple(each for each in section.read if not _names_variable(str(each))),
        write=tuple(each for each in section.write if not _names_variable(str(each))),
        hosts=tuple(each for each in section.hosts if not _names_variable(each)),
        written_hosts=section.hosts,
    )


def warnings_about(config: Config, environ: Mapping[str, str]) -> Iterator[str]:
    sections = {f"servers.{name}": each.sandbox for name, each in config.servers.items()}
    for name, server in config.servers.items():
        # In TOML, a line that is added at the end of an entry falls into its last table.
        if "sandbox" in server.env and not server.sandbox:
            yield (
                f"servers.{name} is not confined, as its `sandbox` is a variable in `env`; "
                "to confine it, move that line above `env`"
            )
    if config.builtin and (section := config.builtin.sandbox):
        sections["builtin"] = section
        if not _depth_of(root := _real(config.builtin.root), [*section.read, *section.write]):
            yield (
                "builtin.sandbox does not list the root, so Bash will not see its files; "
                f"add `write = [{_quoted(root)}]`, or the same to `read`"
            )
    for where, section in sections.items():
        if section and section.write and (folder := _writable_programs(section, environ)):
            yield (
                f"{where}.sandbox can write {folder}, whose programs the runtime runs unconfined; "
                f"add {_quoted(folder)} to `read`, or narrow `write`"
            )


def _writable_programs(section: SandboxConfig, environ: Mapping[str, str]) -> Path | None:
    """Returns a folder in which the sandbox could replace the runtime's code, or a server."""
    folders = sys.prefix, str(Path(__file__).parents[1]), *os.get_exec_path(environ)
    for folder in map(_real, folders):
        if (depth := _depth_of(folder, section.write)) and depth >= _depth_of(folder, section.read):
            return folder
    return None


def _depth_of(real: Path, listed: Iterable[Path]) -> int:
    """Returns the depth of the deepest listed folder that holds a path, or 0 if none does."""
    holders = filter(real.is_relative_to, map(_real, listed))
    return max((len(each.parts) for each in holders), default=0)


def _real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)


def _path(path: Path, expand: Expander) -> ListedPath:
    names_home = str(path).partition("/")[0] == "~" or "${userHome}" in str(path)
    if names_home and os.path.expanduser("~") == "/":
        raise Unresolved("the home folder would be `/`; set HOME, or write the path in full")
    return ListedPath(expand.path(path))


def _names_variable(text: str) -> bool:
    return bool(set(variables_named(text)) - {"workspaceFolder", "userHome"})


def _mistake_in_host(host: str) -> str | None:
    from transports.sandbox.hosts import parse_host

    try:
        parse_host(host.strip())
    except ValueError as error:
        return str(error)
    return None
