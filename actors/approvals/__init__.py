"""Who may call what: the rules, which are pure, and the actor that asks people."""

from .actor import Approvals, Ask, Configure, Dismiss, Enlist, Record, Withdraw
from .audit import Audited
from .judging import Clearance, Presence, Warrant, judge, judge_path
from .petitions import Answer, Answerer, Petition, Verdict
from .policy import BUILTIN, Policy, Ruling, Standing, Workspace
from .rules import Decision, Rule, parse_rule
from .settings import ApprovalSettings

__all__ = [
    "BUILTIN",
    "Answer",
    "Answerer",
    "ApprovalSettings",
    "Approvals",
    "Ask",
    "Audited",
    "Clearance",
    "Configure",
    "Decision",
    "Dismiss",
    "Enlist",
    "Petition",
    "Policy",
    "Presence",
    "Record",
    "Rule",
    "Ruling",
    "Standing",
    "Verdict",
    "Warrant",
    "Withdraw",
    "Workspace",
    "judge",
    "judge_path",
    "parse_rule",
]
