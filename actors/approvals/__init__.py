"""The actor that asks people whether a call may run."""

from .actor import AddApprover, Approvals, Ask, ConfigureApprovals, RemoveApprover, Withdraw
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
    "ConfigureApprovals",
    "RemoveApprover",
    "Withdraw",
]
