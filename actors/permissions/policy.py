"""One client's rules, and the lookup of those that apply to a tool."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Final

import attrs

from actors.catalog import CatalogServer, Entry
from actors.catalog.names import safe
from actors.wildcard import Wildcard

from .protected import ProtectedFiles
from .selection import NamedTool, ToolSelection, names_of_server
from .syntax import BUILTIN_TOOLS, READERS, Decision, Rule, names_of_builtin

BUILTIN: Final = "builtin"


@attrs.frozen
class RuleMatch:
    """A decision, and the rule or other reason behind it."""

    decision: Decision
    rule: str | None = None  # None: no rule applied.
    suggested_rule: str = attrs.field(default="", eq=False)  # The rule that would allow it.
    # Why the call asks although no rule says so. No allow rule or grant overrides this.
    ask_reason: str | None = None
    denied_by: str | None = None  # What denied it, if it was not the rules.

    @property
    def source(self) -> str:
        return (
            self.denied_by or self.ask_reason or (f"rule {self.rule}" if self.rule else "default")
        )


@attrs.frozen(kw_only=True)
class Workspace:
    """The folders that the built-in tools work in, and the files that they must ask about."""

    root: Path
    config_folder: Path
    job_folder: Path  # The output of background jobs.
    guarded: tuple[Path, ...] = ()  # Changing these changes the rules, so it always asks.
    secret: tuple[Path, ...] = ()  # Reading these always asks.
    audit_log: Path | None = None  # It and its rotated copies are both guarded and secret.
    # Given a tool's name and arguments, says why the arguments are invalid, if they are.
    validation_error: Callable[[str, bytes], str | None] = attrs.field(eq=False)

    @property
    def anchors(self) -> Mapping[str, Path]:
        return {"//": Path("/"), "~": Path.home(), "/": self.config_folder, "": self.root}

    def protected(self, *, reading: bool) -> ProtectedFiles:
        """Returns the files that it always asks to read, or to change. Blocks."""
        paths = self.secret if reading else self.guarded
        return ProtectedFiles((*paths, self.job_folder), self.audit_log)


@attrs.frozen
class ToolRules:
    """The rules that name one tool, strictest first."""

    name: str
    rules: tuple[Rule, ...]
    default: Decision
    builtin: bool = False

    def first_match(
        self, applies: Callable[[Rule], bool], default: Decision | None = None
    ) -> RuleMatch:
        """Returns the strictest rule that has no scope or that `applies`, or else the default."""
        for rule in self.rules:
            if rule.scope is None or applies(rule):
                return RuleMatch(rule.decision, rule.text, self.name)
        return RuleMatch(self.default if default is None else default, suggested_rule=self.name)

    @cached_property
    def general_match(self) -> RuleMatch:
        """The match for a call to which no rule about arguments applies."""
        return self.first_match(lambda rule: False)

    @cached_property
    def always_allows(self) -> bool:
        scoped = self.builtin or any(rule.scope for rule in self.rules)
        return not scoped and self.general_match.decision is Decision.ALLOW

    @property
    def is_hidden(self) -> bool:
        """Whether every call would be denied, so that the tool is left out of listings."""
        if self.general_match.decision is not Decision.DENY:
            return False
        excepted = any(rule.decision is not Decision.DENY for rule in self.rules)
        return bool(self.general_match.rule) or not (
            self.builtin and (excepted or self.name in READERS)
        )


class _RuleIndex:
    """Finds the rules for a name without trying each of them."""

    def __init__(self, named: Iterable[tuple[str, Rule]]) -> None:
        self.exact: dict[str, list[Rule]] = {}
        self._by_prefix: dict[str, list[tuple[Wildcard, Rule]]] = {}
        for name, rule in named:
            if "*" in name:
                pattern = Wildcard.of(name)
                self._by_prefix.setdefault(pattern.literals[0], []).append((pattern, rule))
            else:
                self.exact.setdefault(name, []).append(rule)
        self._lengths = sorted(set(map(len, self._by_prefix)))

    def find(self, name: str) -> Iterator[Rule]:
        yield from self.exact.get(name, ())
        for length in self._lengths:
            for pattern, rule in self._by_prefix.get(name[:length], ()):
                if pattern.matches(name):
                    yield rule


@attrs.frozen
class Policy:
    """The rules and the servers of one client."""

    rules: tuple[Rule, ...]
    default: Decision
    servers: frozenset[str] | None = None  # None: all.
    workspace: Workspace | None = None
    selection: ToolSelection | None = None  # None: all the tools of those servers.
    hook_tools: tuple[NamedTool, ...] = ()  # No client sees these.

    def narrowed(
        self, rules: tuple[Rule, ...], servers: frozenset[str] | None, tools: ToolSelection | None
    ) -> "Policy":
        """Returns the policy within a toolset, whose rules are only `ask` and `deny`."""
        if self.servers is not None:
            servers = self.servers if servers is None else self.servers & servers
        return attrs.evolve(self, rules=self.rules + rules, servers=servers, selection=tools)

    @cached_property
    def may_hide(self) -> bool:
        decisions = {self.default, *(rule.decision for rule in self.rules)}
        is_narrowed = self.servers is not None or self.selection is not None
        return is_narrowed or bool(self.hook_tools) or Decision.DENY in decisions

    def sees(self, source: CatalogServer) -> bool:
        """Tells whether the client may see a server, which it may unless all of it is denied."""
        name = source.spec.name
        if self.servers is not None and name not in self.servers:
            return False
        if self._is_builtin(source):
            selected = filter(self.selection.has_builtin, READERS) if self.selection else READERS
            return not all(self.builtin_rules(tool).is_hidden for tool in selected)
        # Only a rule that covers every tool can match this one.
        general_match = self._of_tool(source, "\0", "\0").general_match
        if general_match.decision is not Decision.DENY or general_match.rule:
            return general_match.decision is not Decision.DENY
        prefixes = (*(f"{each}__" for each in names_of_server(source)), source.prefix)
        return any(
            r.decision is not Decision.DENY and r.tool.startswith(prefixes) for r in self.rules
        )

    def tool_rules(self, source: CatalogServer, entry: Entry) -> ToolRules:
        tool, is_builtin = entry.original, self._is_builtin(source)
        if self._leaves_out(source, tool) or any(each.matches(entry) for each in self.hook_tools):
            return ToolRules(tool if is_builtin else _full_name(source, tool), (), Decision.DENY)
        if is_builtin:
            return self.builtin_rules(tool)
        return self._of_tool(
            source, tool, entry.former or entry.exposed, *_new_names(source, entry)
        )

    def builtin_rules(self, tool: str) -> ToolRules:
        names = names_of_builtin(tool)
        rules = [rule for name in names for rule in self._restricting.find(name.lower())]
        rules += [rule for name in names for rule in self._allowing.exact.get(name, ())]
        return ToolRules(tool, _strictest_first(rules), max(self.default, Decision.ASK), True)

    def _of_tool(self, source: CatalogServer, tool: str, exposed: str, *new: str) -> ToolRules:
        servers, short = names_of_server(source), source.prefix + tool
        full = [f"{server}__{name}" for server in servers for name in {tool, safe(tool)}]
        rules = [
            r
            for name in {*full, short, exposed, *new}
            for r in self._restricting.find(name.lower())
        ]
        for server in servers:
            rules += self._restricting.exact.get(server.lower(), ())
            rules += self._allowing.exact.get(server, ())
        # A server chooses its tools' names, and must not match another's allow rule by them.
        prefixes = tuple(f"{server}__" for server in servers)
        rules += [
            r for name in full for r in self._allowing.find(name) if r.tool.startswith(prefixes)
        ]
        if exposed == short and not (short.startswith("mcp__") or short in BUILTIN_TOOLS):
            rules += self._allowing.exact.get(short, ())
        return ToolRules(_full_name(source, tool), _strictest_first(rules), self.default)

    def _leaves_out(self, source: CatalogServer, tool: str) -> bool:
        if self.servers is not None and source.spec.name not in self.servers:
            return True
        if self.selection is None:
            return False
        if self._is_builtin(source):
            return not self.selection.has_builtin(tool)
        return not self.selection.has_tool(source, tool)

    def _is_builtin(self, source: CatalogServer) -> bool:
        return self.workspace is not None and source.spec.name == BUILTIN

    @cached_property
    def _allowing(self) -> _RuleIndex:
        return _RuleIndex((r.tool, r) for r in self.rules if r.decision is Decision.ALLOW)

    @cached_property
    def _restricting(self) -> _RuleIndex:
        return _RuleIndex(
            (r.tool.lower(), r) for r in self.rules if r.decision is not Decision.ALLOW
        )


def _full_name(source: CatalogServer, tool: str) -> str:
    return f"mcp__{source.slug}__{tool if tool.isidentifier() else safe(tool)}"


def _new_names(source: CatalogServer, entry: Entry) -> Iterator[str]:
    """A new name gains no allow rule. It can be restricted, unless it was another tool's."""
    if not entry.former or entry.new_name in source.overrides:
        return
    yield entry.exposed
    if entry.new_name:
        yield source.prefix + entry.new_name
        yield from (f"{server}__{entry.new_name}" for server in names_of_server(source))


def _strictest_first(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    return tuple(sorted(rules, key=lambda rule: (-rule.decision, rule.text)))
