"""Validates one server's entry, infers its type, and expands its variables and paths."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import attrs

from transports import paths
from transports.credentials import IdentityProvider
from transports.table import TRANSPORTS

from . import auth, backslashes, overrides, sandbox, system
from .converter import structure
from .expansion import (
    Expander,
    Unresolved,
    names_project,
    read_env_file,
    secrets_named,
    variable_in,
    variables_named,
)
from .files import Table
from .model import Config, ProjectEntry, ServerConfig, ServerType, Text
from .secrets import find_argument_secrets, find_secrets

HEADER_NAME = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")


def mistakes_in(server: ServerConfig) -> Iterator[str]:
    given = [key for key in ("command", "url", "factory") if getattr(server, key).strip()]
    if len(given) > 1:
        yield f"give `{given[0]}` or `{given[1]}`, not both"
    elif (needed := TRANSPORTS[server.type].needs) and given != [needed]:
        yield f"a server of type {server.type} needs `{needed}`"
    elif not given and server.type is None and not server.disabled:
        yield "give `command` for a local server, or `url` for a remote one"
    if server.factory and not re.fullmatch(r"[\w.]+:[\w.]+", server.factory):
        yield 'write `factory` as "module:name"'
    if server.factory and server.isolation == "project":
        yield "a `factory` runs in this process, so its isolation cannot be `project`"
    if server.credentials == "user" and server.isolation in ("client", "project"):
        yield (
            'with `credentials = "user"` each person has links of their own; '
            f'remove `isolation = "{server.isolation}"`'
        )
    if server.credentials == "user" and server.pin:
        yield 'with `credentials = "user"` each person has their own tools to see; remove `pin`'
    if any(not name or "=" in name for name in server.env):
        yield "a name in `env` is empty or holds `=`"
    if not all(map(HEADER_NAME.fullmatch, server.headers)):
        yield 'a name in `headers` is not valid; write them as { Name = "value" }'
    if server.sandbox and (given not in ([], ["command"]) or server.type not in (None, "stdio")):
        yield (
            "a `sandbox` confines only a local process, which `command` starts; "
            "remove it, and limit this server with [permissions]"
        )
    yield from _broken_paths(server)
    yield from sandbox.mistakes_in(server.sandbox)
    yield from overrides.mistakes_in(server)


def _broken_paths(server: ServerConfig) -> Iterator[str]:
    texts = {
        "command": [server.command],
        "roots": server.roots or (),
        "args": server.args,
        "headers_helper": [server.headers_helper or ""],
        **{f"env.{name}": [value] for name, value in server.env.items()},
    }
    for key, values in texts.items():
        found = (backslashes.mistake_in(e, is_path=key in ("command", "roots")) for e in values)
        if mistake := next(filter(None, found), None):
            yield f"in `{key}`, {mistake}"


def mistakes_in_entry(
    name: str, entry: Table, environ: Mapping[str, str], folder: Path, *, has_xaa: bool
) -> list[str]:
    """Returns all for which a config with this entry would be refused."""
    if not name.strip():
        return ["it needs a name"]
    if isinstance(server := structure(entry, ServerConfig), list):
        return server
    if (mistakes := list(mistakes_in(server))) or not server.oauth:
        return mistakes
    server = attrs.evolve(resolve(server, Expander(environ, folder)), problem=None)
    xaa = IdentityProvider(issuer="https://any.invalid", client_id="any") if has_xaa else None
    found = auth.mistakes_in(Config(servers={name: server}, xaa=xaa))
    return [each.removeprefix(f"servers.{name}.") for each in found]


def resolve(server: ServerConfig, expand: Expander) -> ServerConfig:
    """Returns a server's entry with its type, variables, paths and secrets filled in.

    A fault that depends on the machine, such as an unset variable, becomes the server's `problem`,
    so that the other servers still start.
    """
    if server.isolation != "project":
        return _resolved(server, expand)

    def in_project(project: Path) -> ServerConfig:
        entry = attrs.evolve(server, cwd=server.cwd or Path("${workspaceFolder}"), project=project)
        entry = _resolved(entry, attrs.evolve(expand, project=project))
        if entry.roots is None:
            entry = attrs.evolve(entry, roots=(project.as_uri(),))
        # Else whoever wrote the project would choose the program.
        if entry.cwd == project and not names_project(server.command):
            guards = {name: Text(value) for name, value in system.PROJECT_VARIABLES.items()}
            entry = attrs.evolve(entry, env={**guards, **entry.env})
        if os.path.dirname(entry.command) and not names_project(server.command):
            return attrs.evolve(entry, command=str(expand.folder / entry.command))
        return entry

    variables = variables_named(_text_of(server))
    given = {name: variable_in(expand.config_variables, name) for name in variables}
    if server.env_file and names_project(str(server.env_file)):
        # That file can be read only once the project is known, and may set any of the variables.
        stand_ins = {name: "" for name in variables if given[name] is None}
        without_file = attrs.evolve(expand, entry_variables=stand_ins)
        known = server.sandbox and sandbox.without_variables(server.sandbox)
        common = _resolved(attrs.evolve(server, env_file=None, sandbox=known), without_file)
        common = attrs.evolve(common, warnings=())
    else:
        common = _resolved(server, expand)
    values = *given.values(), *_secrets_of(server, expand).values()
    return attrs.evolve(common, in_project=ProjectEntry(server, in_project, values))


def _resolved(server: ServerConfig, expand: Expander) -> ServerConfig:
    stored, expand = _secrets_of(server, expand), attrs.evolve(expand)
    in_arguments, unexpanded = attrs.evolve(expand), _unexpanded_variables(server, expand.environ)
    try:
        if server.env_file:
            path = expand.path(server.env_file)
            server = attrs.evolve(server, env_file=path)  # It is watched even if the rest fails.
            expand = attrs.evolve(expand, entry_variables=read_env_file(path))
        in_arguments = attrs.evolve(expand)  # Apart, since any of its variables is hidden.
        fixed = {tool: overrides.expanded(e, in_arguments) for tool, e in server.overrides.items()}
        server = attrs.evolve(_expanded(server, expand), overrides=fixed)
    except Unresolved as problem:
        server = attrs.evolve(server, problem=str(problem))
    return attrs.evolve(
        server,
        type=_inferred_type(server),
        secrets=find_secrets(server, expand.used, filter(None, stored.values()))
        | find_argument_secrets(server, in_arguments.used),
        secret_names=tuple(stored),
        warnings=tuple(
            f"{name} has a default, which wins over its env_file; to use that, write ${{{name}}}"
            for name in sorted(expand.passed_over | in_arguments.passed_over)
        )
        + tuple(f"%{name}% is not expanded; write ${{{name}}}" for name in unexpanded),
    )


def _unexpanded_variables(server: ServerConfig, environ: Mapping[str, str]) -> list[str]:
    """Only those that are set, since a password or an encoded URL may look the same."""
    args = () if system.has_shell(server.command) else server.args
    places = server.cwd, server.env_file, *(server.roots or ())
    texts = server.command, *args, *server.env.values(), *server.headers.values(), *places
    names = {name for each in texts for name in system.shell_variables(str(each))}
    return sorted(name for name in names if variable_in(environ, name) is not None)


def _text_of(server: ServerConfig) -> str:
    return repr(attrs.asdict(server))


def _secrets_of(server: ServerConfig, expand: Expander) -> dict[str, str | None]:
    """Returns every stored secret that an entry names, even one that this expansion skips."""
    expand = attrs.evolve(expand)
    for name in secrets_named(_text_of(server)):
        with suppress(Unresolved):
            expand.secret(name)
    return expand.secrets


def _expanded(server: ServerConfig, expand: Expander) -> ServerConfig:
    env = {name: expand.text(value) for name, value in server.env.items()}
    roots = server.roots and tuple(_root_uri(root, expand) for root in server.roots)
    return attrs.evolve(
        server,
        command=os.path.expanduser(system.unquoted(expand.text(server.command).strip())),
        args=tuple(Text(expand.text(each)) for each in server.args),
        env={name: Text(value) for name, value in {**expand.entry_variables, **env}.items()},
        cwd=expand.path(server.cwd or "."),
        sandbox=server.sandbox and sandbox.expanded(server.sandbox, expand),
        url=server.url and _checked_url(expand.url(server.url).strip(), server.type),
        headers=_checked_headers(server.headers, expand),
        roots=roots,
        oauth=server.oauth and auth.expanded(server.oauth, expand),
    )


def _root_uri(root: str, expand: Expander) -> str:
    if root.startswith("file://"):
        return paths.well_formed_uri(expand.text(root))
    try:
        return paths.resolved(expand.path(root)).as_uri()
    except ValueError:  # Such as a share with a host and no name.
        raise Unresolved("one of its `roots` is not the path of a folder") from None


def _inferred_type(server: ServerConfig) -> ServerType | None:
    if server.type or not server.url:
        return server.type or ServerType("sdk" if server.factory else "stdio")
    return ServerType("ws") if server.url.lower().startswith("ws") else None


def _checked_url(url: str, type: ServerType | None) -> str:
    schemes = TRANSPORTS[type].schemes
    try:
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    except ValueError:
        pass
    raise Unresolved(f"its url is not valid; write it as {schemes[1]}://HOST/PATH")


def _checked_headers(headers: Mapping[str, Text], expand: Expander) -> dict[str, Text]:
    values = {name: Text(expand.text(value).strip()) for name, value in headers.items()}
    for name, value in values.items():
        if not _HEADER_VALUE.fullmatch(value):
            raise Unresolved(f"its header {name} holds a line break or a character beyond ASCII")
    return {name: value for name, value in values.items() if value}
