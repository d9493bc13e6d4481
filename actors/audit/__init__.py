"""The audit log: one line of JSON for each call of a tool."""

from .actor import RETRY_PAUSE, AppendRecord, AuditLog, CheckWritable, ConfigureAudit, WithdrawCheck
from .file import open_log
from .records import AuditRecord, AuditSettings, HookRecord

__all__ = [
    "RETRY_PAUSE",
    "AppendRecord",
    "AuditLog",
    "AuditRecord",
    "AuditSettings",
    "CheckWritable",
    "ConfigureAudit",
    "HookRecord",
    "WithdrawCheck",
    "open_log",
]
