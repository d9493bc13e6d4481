"""Finds what a shell command would run, read and write.

The parser is tree-sitter's, not bash's own. So only syntax on which the two are known to agree
counts as understood, and the rest is searched only for something to deny.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Final

import attrs
import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_LENGTH: Final = 100_000
_MAX_DEPTH: Final = 100
_MAX_SHELLS: Final = 3
_MAX_WRAPPER_WORDS: Final = 16

_BASH: Final = Language(tree_sitter_bash.language())
_UNDERSTOOD: Final = frozenset(
    """program list pipeline subshell compound_statement negated_command redirected_statement
    if_statement elif_clause else_clause while_statement do_group comment command command_name
    variable_assignment variable_name special_variable_name word number string string_content
    raw_string ansi_c_string concatenation simple_expansion expansion command_substitution
    process_substitution file_redirect file_descriptor herestring_redirect heredoc_redirect
    test_command unary_expression binary_expression test_operator declaration_command
    unset_command for_statement heredoc_start heredoc_body
    heredoc_content heredoc_end""".split()  # noqa: SIM905
)
_REDIRECTS: Final = "file_redirect", "heredoc_redirect", "herestring_redirect"
_COMMANDS: Final = "command", "declaration_command", "unset_command", "test_command"
_SINGLE_LINE_NODES: Final = frozenset(
    [
        "command",
        "declaration_command",
        "unset_command",
        "concatenation",
        "variable_assignment",
        "file_redirect",
        "herestring_redirect",
        "redirected_statement",
    ]
)
_WRAPPERS: Final = frozenset(
    """builtin command coproc doas env exec find flock ionice nice nohup setsid stdbuf sudo time
    timeout watch xargs""".split()  # noqa: SIM905
)
_SHELLS: Final = frozenset([".", "bash", "dash", "eval", "sh", "source", "trap", "zsh"])
_HARMLESS_FILES: Final = "/dev/null", "/dev/stdout", "/dev/stderr"

# Where tree-sitter and bash disagree: empty backquotes, characters that only one of them takes for
# a space, and a line that is continued within a word.
_AMBIGUOUS = re.compile(r"``|[\x00-\x08\x0b-\x1f\x7f\ufeff]|(?<![ \t])\\\n|\\[ \t]\\\n")
_PLAIN_WORD = re.compile(r"(?:[^\s\\`$;&|<>()'\"]|\\[^\n])+")
_PLAIN_QUOTED = re.compile(r"(?:[^\\`$\"]|\\.|\$(?![({\[]))*", re.DOTALL)
_PLAIN_EXPANSION = re.compile(r"\$\{\w+\}|\$(?:\w+|[?#@*!$-])")
_PLAIN_DELIMITER = re.compile(r"""(['"]?)(\w+)\1""")
_BLANK = re.compile(rb"(?:[ \t]|\\\n)*")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\$`]|\\.)*\"""", re.DOTALL)
_EXPANDS = re.compile(r"[$`*?\[{(]")


@attrs.frozen
class SimpleCommand:
    """A simple command in bash's sense: a name and arguments, outside any pipe or list."""

    text: str
    words: tuple[str, ...]  # Unquoted, without leading assignments, up to the first that expands.
    complete: bool  # Whether no word expands, so that `words` holds them all.

    def spellings(self) -> Iterator[tuple[str, ...]]:
        """Yields the words as written, then without a folder or a wrapper such as `env`."""
        yield self.words
        wrapped = bool(self.words) and os.path.basename(self.words[0]) in _WRAPPERS
        for start in range(min(len(self.words), _MAX_WRAPPER_WORDS if wrapped else 1)):
            yield os.path.basename(self.words[start]), *self.words[start + 1 :]
        if wrapped and not self.complete:
            yield ()


@attrs.define
class Script:
    """The commands and files that were found in a command line."""

    parts: list[SimpleCommand] = attrs.field(factory=list)
    nested: list[SimpleCommand] = attrs.field(factory=list)  # Handed as text to another shell.
    reads: list[str | None] = attrs.field(factory=list)  # None: a file known only when it runs.
    writes: list[str | None] = attrs.field(factory=list)
    understood: bool = True


def parse(command: str, shells: int = _MAX_SHELLS) -> Script:
    """Parses a command line. `shells` limits how deep it follows `sh -c` and the like."""
    if len(command) > MAX_LENGTH or not shells:
        return Script(understood=False)
    source = command.encode()
    root = Parser(_BASH).parse(source).root_node
    script = Script(understood=not (root.has_error or _AMBIGUOUS.search(command)))
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        script.understood &= depth < _MAX_DEPTH and _is_understood(node, source)
        if node.type == "file_redirect":
            _add_redirect(node, script)
        elif node.type == "for_statement":  # Its variable might be PATH.
            script.parts.append(
                SimpleCommand(f"for {_text(node.named_children[0])} in", (), complete=True)
            )
        elif node.type in _COMMANDS or _is_lone_assignment(node):
            script.parts.append(_simple_command(node))
        if depth < _MAX_DEPTH:
            pending += [(child, depth + 1) for child in reversed(node.named_children)]
    for part in script.parts:
        _add_nested(part, script, shells)
    if any(
        words[:1] in (("cd",), ("pushd",), ("popd",))
        for p in script.parts
        for words in p.spellings()
    ):
        for files in script.reads, script.writes:
            files[:] = [each if each and each.startswith(("/", "~")) else None for each in files]
    return script


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _is_understood(node: Node, source: bytes) -> bool:
    match node.type:
        case "word":
            return bool(_PLAIN_WORD.fullmatch(_text(node)))
        case "string_content":
            return bool(_PLAIN_QUOTED.fullmatch(_text(node)))
        case "ansi_c_string":
            return "\\'" not in _text(node)
        case "expansion" | "simple_expansion":
            return bool(_PLAIN_EXPANSION.fullmatch(_text(node)))
        case "comment":
            before = source[max(node.start_byte - 2, 0) : node.start_byte]
            return not before or (before[-1:] in b" \t\n" and b"\\" not in before)
        case kind if kind in _SINGLE_LINE_NODES:
            gaps = (source[a.end_byte : b.start_byte] for a, b in pairwise(node.children))
            return all(map(_BLANK.fullmatch, gaps))
        case "command_substitution":
            text = _text(node)
            if text.startswith("`"):  # Bash ends it at the next backquote, whatever lies between.
                return not re.search(r"[\\`#]", text[1:-1])
            return text.startswith("$(") and not text.startswith("$((")
        case "test_command":  # In `[ a > b ]` the parser sees a comparison, and bash a write.
            return not re.search(r"^\[\[|[<>|&;#`(\n]", _text(node))
        case "subshell" | "compound_statement":
            return not _text(node).startswith("((")
        case "heredoc_redirect":
            return _is_plain_heredoc(node)
    return node.type in _UNDERSTOOD


def _is_plain_heredoc(node: Node) -> bool:
    """Tells whether a here-document ends where bash would end it, and has nothing to expand."""
    named = node.named_children
    start = next((_text(each) for each in named if each.type == "heredoc_start"), "")
    if not (delimiter := _PLAIN_DELIMITER.fullmatch(start)):
        return False
    opening, *lines = _text(node).split("\n")
    ends = [n for n, line in enumerate(lines) if line.strip().startswith(delimiter[2])]
    return (
        ends == [len(lines) - 1]
        and lines[-1] == delimiter[2]
        and not re.search(r"[\\#|&;(`]|<<.*<<", opening)
        and bool(delimiter[1] or not re.search(r"[`$\\]", "".join(lines)))
    )


def _is_lone_assignment(node: Node) -> bool:
    return node.type == "variable_assignment" and not (
        node.parent and node.parent.type in _COMMANDS
    )


def _literal(word: str) -> str | None:
    """Returns a word without its quotes, or None if its value is known only at run time."""
    if not _EXPANDS.search(_QUOTED.sub("", word)):
        with suppress(ValueError):
            (value,) = shlex.split(word)
            return value
    return None


def _simple_command(node: Node) -> SimpleCommand:
    if node.type != "command":
        return SimpleCommand(_text(node), (), complete=True)
    pieces = [each for each in node.children if each.type not in _REDIRECTS]
    values = [_literal(_text(each)) for each in pieces if each.type != "variable_assignment"]
    known = values[: values.index(None)] if None in values else values
    words = tuple(each or "" for each in known)
    return SimpleCommand(" ".join(map(_text, pieces)), words, complete=None not in values)


def _add_redirect(node: Node, script: Script) -> None:
    operator = next((each.type for each in node.children if not each.is_named), "")
    targets = list(map(_text, node.children_by_field_name("destination")))
    # The parser takes a command's further arguments for more targets.
    script.understood &= len(targets) == (0 if operator.endswith("-") else 1)
    for text in targets[:1]:
        # A tilde expands only when it is unquoted.
        target = _literal(text) if "~" not in text or text.startswith("~/") else None
        if operator.endswith("&") and text.isdigit():
            continue
        if target not in _HARMLESS_FILES:
            (script.reads if operator == "<" else script.writes).append(target)


def _add_nested(part: SimpleCommand, script: Script, shells: int) -> None:
    for words in part.spellings():
        if words and words[0] in _SHELLS:
            texts = [" ".join(words[1:])] if words[0] == "eval" else words[1:_MAX_WRAPPER_WORDS]
            operands = [text for text in texts if not text.startswith("-")]
            known = part.complete and bool(operands) and "-s" not in words
            for text in operands:  # Any of them may be the code.
                inner = parse(text, shells - 1)
                script.nested += inner.parts + inner.nested
                script.reads += inner.reads
                script.writes += inner.writes
                known &= inner.understood and not text.startswith(("/dev/", "/proc/"))
            if not known:
                script.nested.append(SimpleCommand(part.text, (), complete=False))
            return
