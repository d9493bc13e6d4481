"""The permission rules, which are pure: their syntax, and what they say of a call."""

from .checks import Clearance, Presence, Warrant, judge, judge_path
from .policy import BUILTIN, Policy, Ruling, Standing, Workspace
from .syntax import Decision, Rule, parse_rule

__all__ = [
    "BUILTIN",
    "Clearance",
    "Decision",
    "Policy",
    "Presence",
    "Rule",
    "Ruling",
    "Standing",
    "Warrant",
    "Workspace",
    "judge",
    "judge_path",
    "parse_rule",
]
