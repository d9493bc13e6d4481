"""Validates and expands the `sandbox` of a server, and that of `[builtin]`."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import attrs

from transports.sandbox.hosts import parse_host

from .expansion import Expander, Unresolved, has_reference, variables_named
from .model import Config, ListedPath, SandboxConfig

# Not `[`, which many real folders have in their names.
_GLOB = re.compile(r"[*?]")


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
    )


def warnings_about(config: Config) -> Iterator[str]:
    if not (config.builtin and (section := config.builtin.sandbox)):
        return
    root = Path(os.path.realpath(config.builtin.root))
    if not any(root.is_relative_to(os.path.realpath(e)) for e in (*section.read, *section.write)):
        yield (
            "builtin.sandbox does not list the root, so Bash will not see its files; "
            f"add `write = [{json.dumps(str(root), ensure_ascii=False)}]`, or the same to `read`"
        )


def _path(path: Path, expand: Expander) -> ListedPath:
    names_home = str(path).partition("/")[0] == "~" or "${userHome}" in str(path)
    if names_home and os.path.expanduser("~") == "/":
        raise Unresolved("the home folder would be `/`; set HOME, or write the path in full")
    return ListedPath(expand.path(path))


def _names_variable(text: str) -> bool:
    return bool(set(variables_named(text)) - {"workspaceFolder", "userHome"})


def _mistake_in_host(host: str) -> str | None:
    try:
        parse_host(host.strip())
    except ValueError as error:
        return str(error)
    return None
