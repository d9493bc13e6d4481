"""The ruling on one call, by its arguments. For a built-in tool this blocks on the file system."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Final
from urllib.parse import urlsplit

import attrs
import trio

from transports.jsonrpc import Fields, read

from .paths import PathPattern
from .policy import Policy, RuleMatch, ToolRules
from .syntax import (
    READERS,
    WRITERS,
    ArgumentPattern,
    CommandPattern,
    Decision,
    DomainPattern,
    Rule,
    host_name,
)

if TYPE_CHECKING:
    from .shell import SimpleCommand

_PATH_ARGUMENTS: Final = {"Glob": "path", "Grep": "path", "NotebookEdit": "notebook_path"}
# A folder is judged as some file within it would be.
_ANY_FILE: Final = "\uffff"


@attrs.frozen
class PermissionCheck:
    rule_match: RuleMatch
    target: str = ""  # The real path or the host that was judged. Nothing else may be touched.


@attrs.frozen(eq=False)
class ClientLifetime:
    """A client, for as long as something may be kept on its behalf."""

    left: trio.Event = attrs.field(factory=trio.Event)


@attrs.frozen
class CallerPermissions:
    """What a built-in tool is told of its caller."""

    lifetime: ClientLifetime
    policy: Policy
    check: PermissionCheck

    def covers(self, rule_match: RuleMatch) -> bool:
        """Whether something met on the way is allowed, or was approved with the call."""
        return rule_match.decision is Decision.ALLOW or rule_match == self.check.rule_match


def check_call(policy: Policy, tool_rules: ToolRules, arguments: Fields) -> PermissionCheck:
    def fits(rule: Rule) -> bool:
        return isinstance(rule.scope, ArgumentPattern) and _has(arguments, rule.scope)

    if not tool_rules.builtin:
        return PermissionCheck(tool_rules.rule_match(fits))
    tool, check = tool_rules.name, PermissionCheck(tool_rules.rule_match(fits, Decision.ALLOW))
    if tool == "Bash":
        check = PermissionCheck(
            _check_command(policy, tool_rules, read(arguments, "command", str) or "")
        )
    elif tool == "WebFetch":
        host = host_of(read(arguments, "url", str) or "")
        check = PermissionCheck(check_host(policy, host), host)
    elif tool in (*READERS, *WRITERS):
        path = read(arguments, _PATH_ARGUMENTS.get(tool, "file_path"), str) or "."
        check = path_checker(policy, tool)(path)
    by_parameter = [RuleMatch(rule.decision, rule.text) for rule in tool_rules.rules if fits(rule)]
    return PermissionCheck(_strictest([check.rule_match, *by_parameter]), check.target)


def _strictest(rule_matches: list[RuleMatch]) -> RuleMatch:
    return max(
        rule_matches, key=lambda rule_match: (rule_match.decision, rule_match.caution is not None)
    )


def _has(arguments: Fields, parameter: ArgumentPattern) -> bool:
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


def check_host(policy: Policy, host: str) -> RuleMatch:
    rule_match = policy.of_builtin("WebFetch").rule_match(
        lambda rule: isinstance(rule.scope, DomainPattern) and rule.scope.pattern.matches(host)
    )
    return attrs.evolve(rule_match, remedy=f"WebFetch(domain:{host})")


def names_host(policy: Policy, host: str) -> bool:
    """Whether a rule spells out this very host, as a private address requires."""
    return any(
        isinstance(rule.scope, DomainPattern) and rule.scope.pattern.literals == (host,)
        for rule in policy.of_builtin("WebFetch").rules
    )


def path_checker(policy: Policy, tool: str) -> Callable[[str], PermissionCheck]:
    """A link and its target must both be allowed, and either can be denied."""
    workspace, tool_rules = policy.workspace, policy.of_builtin(tool)
    assert workspace
    reading, anchors = tool in READERS, workspace.anchors
    places = {
        rule.text: rule.scope.locate(anchors)
        for rule in reversed(tool_rules.rules)
        if isinstance(rule.scope, PathPattern)
    }
    open_to_read = [workspace.root, workspace.root.resolve(), workspace.spool] if reading else []
    guarded = [each.resolve() for each in (workspace.secret if reading else workspace.guarded)]

    def rule_on(path: str) -> RuleMatch:
        inside = any(os.path.commonpath([path, each]) == str(each) for each in open_to_read)
        return tool_rules.rule_match(
            lambda rule: rule.text in places and places[rule.text](path),
            Decision.ALLOW if inside else None,
        )

    def check(given: str) -> PermissionCheck:
        named = os.path.join(workspace.root, os.path.expanduser(given))
        real = os.path.realpath(named)
        below = _ANY_FILE if os.path.isdir(real) else "."
        paths = {os.path.normpath(os.path.join(each, below)) for each in (real, named)}
        rule_matches = sorted(map(rule_on, paths), key=lambda rule_match: rule_match.rule or "")
        if any(os.path.commonpath([real, each]) == str(each) for each in guarded):
            rule_matches.append(
                RuleMatch(Decision.ASK, caution="it is one of the runtime's own files")
            )
        remedy = f"{'Read' if reading else 'Edit'}(/{real})"
        return PermissionCheck(attrs.evolve(_strictest(rule_matches), remedy=remedy), real)

    return check


def _check_command(policy: Policy, tool_rules: ToolRules, command: str) -> RuleMatch:
    from . import shell

    script = shell.parse(command)
    rule_matches = [_check_part(tool_rules, part) for part in script.parts] or [
        tool_rules.general_match
    ]
    rule_matches += [
        rule_match for part in script.nested for rule_match in _restrictions(tool_rules, part)
    ]
    for tool, files in ("Read", script.reads), ("Edit", script.writes):
        rules, judged = policy.of_builtin(tool), path_checker(policy, tool)
        for file in dict.fromkeys(files):
            rule_match = _unknowable(rules) if file is None else judged(file).rule_match
            # Who may run anything may also redirect, short of a rule against it.
            if (
                rule_match.rule
                or rule_match.caution
                or tool_rules.general_match.decision is not Decision.ALLOW
            ):
                rule_matches.append(rule_match)
    if not script.understood:
        rule_matches.append(_unknowable(tool_rules))
    return _strictest(rule_matches)


def _unknowable(tool_rules: ToolRules) -> RuleMatch:
    """For what cannot be told in advance: it could be anything that a rule restricts."""
    scoped = [
        rule for rule in tool_rules.rules if isinstance(rule.scope, CommandPattern | PathPattern)
    ]
    risks = [_suspected(rule) for rule in scoped if rule.decision is not Decision.ALLOW]
    return _strictest([*risks[:1], tool_rules.general_match])


def _suspected(rule: Rule) -> RuleMatch:
    return RuleMatch(Decision.ASK, caution=f"its syntax does not show whether {rule.text} applies")


def _check_part(tool_rules: ToolRules, part: "SimpleCommand") -> RuleMatch:
    def fits(rule: Rule) -> bool:
        allows = rule.decision is Decision.ALLOW
        return allows and isinstance(rule.scope, CommandPattern) and rule.scope.matches(part.text)

    allowance = attrs.evolve(tool_rules.rule_match(fits), remedy=f"Bash({part.text[:200]})")
    return _strictest([*_restrictions(tool_rules, part), allowance])


def _restrictions(tool_rules: ToolRules, part: "SimpleCommand") -> Iterator[RuleMatch]:
    spellings = [" ".join(words).lower() for words in part.spellings()]
    for rule in tool_rules.rules:
        if rule.decision is not Decision.ALLOW and isinstance(
            command := rule.scope, CommandPattern
        ):
            if any(map(command.matches, [part.text.lower(), *spellings])):
                yield RuleMatch(rule.decision, rule.text)
            elif not part.complete and any(
                command.could_match(f"{g} ".lstrip()) for g in spellings
            ):
                yield _suspected(rule)
