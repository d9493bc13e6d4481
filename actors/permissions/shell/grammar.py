"""The syntax that counts as understood.

The parser is tree-sitter's, not bash's own. So only syntax on which the two are known to agree is
understood, and the rest is searched only for something to deny.
"""

import re
from itertools import pairwise
from typing import Final

from tree_sitter import Node

from .words import text_of

REDIRECTS: Final = "file_redirect", "heredoc_redirect", "herestring_redirect"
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

# Where tree-sitter and bash disagree: empty backquotes, characters that only one of them takes for
# a space, and a line that is continued within a word.
AMBIGUOUS = re.compile(r"``|[\x00-\x08\x0b-\x1f\x7f\ufeff]|(?<![ \t])\\\n|\\[ \t]\\\n")
_PLAIN_WORD = re.compile(r"(?:[^\s\\`$;&|<>()'\"]|\\[^\n])+")
_PLAIN_QUOTED = re.compile(r"(?:[^\\`$\"]|\\.|\$(?![({\[]))*", re.DOTALL)
_PLAIN_EXPANSION = re.compile(r"\$\{\w+\}|\$(?:\w+|[?#@*!$-])")
_PLAIN_DELIMITER = re.compile(r"""(['"]?)(\w+)\1""")
_BLANK = re.compile(rb"(?:[ \t]|\\\n)*")


def is_understood(node: Node, source: bytes) -> bool:
    if node.type in REDIRECTS and source[node.start_byte - 1 : node.start_byte] == b"}":
        return False  # `{name}>file` assigns to a variable, which may have a subscript.
    match node.type:
        case "word":
            return bool(_PLAIN_WORD.fullmatch(text_of(node)))
        case "string_content":
            return bool(_PLAIN_QUOTED.fullmatch(text_of(node)))
        case "ansi_c_string":
            return "\\'" not in text_of(node)
        case "expansion" | "simple_expansion":
            return bool(_PLAIN_EXPANSION.fullmatch(text_of(node)))
        case "comment":
            before = source[max(node.start_byte - 2, 0) : node.start_byte]
            return not before or (before[-1:] in b" \t\n" and b"\\" not in before)
        case kind if kind in _SINGLE_LINE_NODES:
            gaps = (source[a.end_byte : b.start_byte] for a, b in pairwise(node.children))
            return all(map(_BLANK.fullmatch, gaps))
        case "command_substitution":
            text = text_of(node)
            if text.startswith("`"):  # Bash ends it at the next backquote, whatever lies between.
                return not re.search(r"[\\`#]", text[1:-1])
            return text.startswith("$(") and not text.startswith("$((")
        case "test_command":  # In `[ a > b ]` the parser sees a comparison, and bash a write.
            return not re.search(r"^\[\[|[<>|&;#`(\n]", text_of(node))
        case "subshell" | "compound_statement":
            return not text_of(node).startswith("((")
        case "heredoc_redirect":
            return _is_plain_heredoc(node)
    return node.type in _UNDERSTOOD


def _is_plain_heredoc(node: Node) -> bool:
    """Tells whether a here-document ends where bash would end it, and has nothing to expand."""
    named = node.named_children
    start = next((text_of(each) for each in named if each.type == "heredoc_start"), "")
    if not (delimiter := _PLAIN_DELIMITER.fullmatch(start)):
        return False
    opening, *lines = text_of(node).split("\n")
    ends = [n for n, line in enumerate(lines) if line.strip().startswith(delimiter[2])]
    return (
        ends == [len(lines) - 1]
        and lines[-1] == delimiter[2]
        and not re.search(r"[\\#|&;(`]|<<.*<<", opening)
        and bool(delimiter[1] or not re.search(r"[`$\\]", "".join(lines)))
    )
