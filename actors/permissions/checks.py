"""The ruling on one call, by its arguments. For a built-in tool this blocks on the file system."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Final
from urllib.parse import urlsplit

import attrs
import trio

from transports.jsonrpc import Fields, read

from .paths import Place
from .policy import Policy, Ruling, Standing
from .syntax import READERS, WRITERS, Command, Decision, Domain, Parameter, Rule, host_name

if TYPE_CHECKING:
    from .shell import Part

_PATH_ARGUMENTS: Final = {"Glob": "path", "Grep": "path", "NotebookEdit": "notebook_path"}
# A folder is judged as some file within it would be.
_ANY_FILE: Final = "\uffff"


@attrs.frozen
class Warrant:
    ruling: Ruling
    target: str = ""  # The real path or the host that was judged. Nothing else may be touched.


@attrs.frozen(eq=False)
class Presence:
    """A client, for as long as something may be kept on its behalf."""

    left: trio.Event = attrs.field(factory=trio.Event)


@attrs.frozen
class Clearance:
    """What a built-in tool is told of its caller."""

    presence: Presence
    policy: Policy
    warrant: Warrant

    def covers(self, ruling: Ruling) -> bool:
        """Whether something met on the way is allowed, or was approved with the call."""
        return ruling.decision is Decision.ALLOW or ruling == self.warrant.ruling


def judge(policy: Policy, standing: Standing, arguments: Fields) -> Warrant:
    def fits(rule: Rule) -> bool:
        return isinstance(rule.scope, Parameter) and _has(arguments, rule.scope)

    if not standing.builtin:
        return Warrant(standing.ruling(fits))
    tool, warrant = standing.name, Warrant(standing.ruling(fits, Decision.ALLOW))
    if tool == "Bash":
        warrant = Warrant(_judge_command(policy, standing, read(arguments, "command", str) or ""))
    elif tool == "WebFetch":
        host = host_of(read(arguments, "url", str) or "")
        warrant = Warrant(judge_host(policy, host), host)
    elif tool in (*READERS, *WRITERS):
        path = read(arguments, _PATH_ARGUMENTS.get(tool, "file_path"), str) or "."
        warrant = judge_path(policy, tool)(path)
    by_parameter = [Ruling(rule.decision, rule.text) for rule in standing.rules if fits(rule)]
    return Warrant(_strictest([warrant.ruling, *by_parameter]), warrant.target)


def _strictest(rulings: list[Ruling]) -> Ruling:
    return max(rulings, key=lambda ruling: (ruling.decision, ruling.caution is not None))


def _has(arguments: Fields, parameter: Parameter) -> bool:
    for name, value in arguments.items():
        if name.casefold() == parameter.name:
            text = read(arguments, name, str)
            if parameter.pattern.matches((bytes(value).decode() if text is None else text).lower()):
                return True
    return False


def host_of(url: str) -> str:
    with suppress(ValueError):
        return host_name(urlsplit(url.strip()).hostname or "")
    return ""


def judge_host(policy: Policy, host: str) -> Ruling:
    ruling = policy.of_builtin("WebFetch").ruling(
        lambda rule: isinstance(rule.scope, Domain) and rule.scope.pattern.matches(host)
    )
    return attrs.evolve(ruling, remedy=f"WebFetch(domain:{host})")


def names_host(policy: Policy, host: str) -> bool:
    """Whether a rule spells out this very host, as a private address requires."""
    return any(
        isinstance(rule.scope, Domain) and rule.scope.pattern.literals == (host,)
        for rule in policy.of_builtin("WebFetch").rules
    )


def judge_path(policy: Policy, tool: str) -> Callable[[str], Warrant]:
    """A link and its target must both be allowed, and either can be denied."""
    workspace, standing = policy.workspace, policy.of_builtin(tool)
    assert workspace
    reading, anchors = tool in READERS, workspace.anchors
    places = {
        rule.text: rule.scope.locate(anchors)
        for rule in reversed(standing.rules)
        if isinstance(rule.scope, Place)
    }
    open_to_read = [workspace.root, workspace.root.resolve(), workspace.spool] if reading else []
    guarded = [each.resolve() for each in (workspace.secret if reading else workspace.guarded)]

    def rule_on(path: str) -> Ruling:
        inside = any(os.path.commonpath([path, each]) == str(each) for each in open_to_read)
        return standing.ruling(
            lambda rule: rule.text in places and places[rule.text](path),
            Decision.ALLOW if inside else None,
        )

    def warrant(given: str) -> Warrant:
        named = os.path.join(workspace.root, os.path.expanduser(given))
        real = os.path.realpath(named)
        below = _ANY_FILE if os.path.isdir(real) else "."
        paths = {os.path.normpath(os.path.join(each, below)) for each in (real, named)}
        rulings = sorted(map(rule_on, paths), key=lambda ruling: ruling.rule or "")
        if any(os.path.commonpath([real, each]) == str(each) for each in guarded):
            rulings.append(Ruling(Decision.ASK, caution="it is one of the runtime's own files"))
        remedy = f"{'Read' if reading else 'Edit'}(/{real})"
        return Warrant(attrs.evolve(_strictest(rulings), remedy=remedy), real)

    return warrant


def _judge_command(policy: Policy, standing: Standing, command: str) -> Ruling:
    from . import shell

    script = shell.parse(command)
    rulings = [_judge_part(standing, part) for part in script.parts] or [standing.blanket]
    rulings += [ruling for part in script.nested for ruling in _restrictions(standing, part)]
    for tool, files in ("Read", script.reads), ("Edit", script.writes):
        rules, judged = policy.of_builtin(tool), judge_path(policy, tool)
        for file in dict.fromkeys(files):
            ruling = _unknowable(rules) if file is None else judged(file).ruling
            # Who may run anything may also redirect, short of a rule against it.
            if ruling.rule or ruling.caution or standing.blanket.decision is not Decision.ALLOW:
                rulings.append(ruling)
    if not script.understood:
        rulings.append(_unknowable(standing))
    return _strictest(rulings)


def _unknowable(standing: Standing) -> Ruling:
    """For what cannot be told in advance: it could be anything that a rule restricts."""
    scoped = [rule for rule in standing.rules if isinstance(rule.scope, Command | Place)]
    risks = [_suspected(rule) for rule in scoped if rule.decision is not Decision.ALLOW]
    return _strictest([*risks[:1], standing.blanket])


def _suspected(rule: Rule) -> Ruling:
    return Ruling(Decision.ASK, caution=f"its syntax does not show whether {rule.text} applies")


def _judge_part(standing: Standing, part: "Part") -> Ruling:
    def fits(rule: Rule) -> bool:
        allows = rule.decision is Decision.ALLOW
        return allows and isinstance(rule.scope, Command) and rule.scope.matches(part.text)

    allowance = attrs.evolve(standing.ruling(fits), remedy=f"Bash({part.text[:200]})")
    return _strictest([*_restrictions(standing, part), allowance])


def _restrictions(standing: Standing, part: "Part") -> Iterator[Ruling]:
    guises = [" ".join(words).lower() for words in part.guises()]
    for rule in standing.rules:
        if rule.decision is not Decision.ALLOW and isinstance(command := rule.scope, Command):
            if any(map(command.matches, [part.text.lower(), *guises])):
                yield Ruling(rule.decision, rule.text)
            elif not part.complete and any(command.could_match(f"{g} ".lstrip()) for g in guises):
                yield _suspected(rule)
