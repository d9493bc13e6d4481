"""The actor that asks people whether a call may run."""

from .actor import AddApprover, Approvals, Ask, Configure, Record, RemoveApprover, Withdraw
from .audit import AuditRecord
from .requests import ApprovalAnswer, ApprovalRequest, ApprovalResult, Approver
from .settings import ApprovalSettings

__all__ = [
    "AddApprover",
    "ApprovalAnswer",
    "ApprovalRequest",
    "ApprovalResult",
    "ApprovalSettings",
    "Approvals",
    "Approver",
    "Ask",
    "AuditRecord",
    "Configure",
    "Record",
    "RemoveApprover",
    "Withdraw",
]
