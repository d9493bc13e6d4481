"""The permission rules: their syntax, and the decision that they give for a call."""

from .checks import (
    CHECK_THREADS,
    CallerPermissions,
    ClientLifetime,
    PermissionCheck,
    check_call,
    path_checker,
)
from .policy import BUILTIN, Policy, RuleMatch, ToolRules, Workspace
from .selection import NamedTool, ToolSelection
from .syntax import Decision, Rule, parse_rule

__all__ = [
    "BUILTIN",
    "CHECK_THREADS",
    "CallerPermissions",
    "ClientLifetime",
    "Decision",
    "NamedTool",
    "PermissionCheck",
    "Policy",
    "Rule",
    "RuleMatch",
    "ToolRules",
    "ToolSelection",
    "Workspace",
    "check_call",
    "parse_rule",
    "path_checker",
]
