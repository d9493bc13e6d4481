"""The audit log: one line of JSON for each call of a tool."""

from .actor import AuditLog, ConfigureAudit
from .records import AuditRecord, AuditSettings, open_log

__all__ = ["AuditLog", "AuditRecord", "AuditSettings", "ConfigureAudit", "open_log"]
