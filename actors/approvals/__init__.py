"""The actor that asks people whether a call may run."""

from .actor import Approvals, Ask, Configure, Dismiss, Enlist, Record, Withdraw
from .audit import Audited
from .requests import Answer, Answerer, Petition, Verdict
from .settings import ApprovalSettings

__all__ = [
    "Answer",
    "Answerer",
    "ApprovalSettings",
    "Approvals",
    "Ask",
    "Audited",
    "Configure",
    "Dismiss",
    "Enlist",
    "Petition",
    "Record",
    "Verdict",
    "Withdraw",
]
