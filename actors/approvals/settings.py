"""What the config decides about approvals."""

from collections.abc import Collection
from pathlib import Path

import attrs


@attrs.frozen(kw_only=True)
class ApprovalSettings:
    timeout: float = 300.0
    grants: Path | None = None  # The folder. With none, "always" means once.
    permission_relay: bool = False
    audit: Path | None = None
    audit_arguments: bool = False
    secrets: Collection[str] = attrs.field(default=(), repr=False)
