"""The settings of the approvals actor. Their defaults are in the config."""

from pathlib import Path
from typing import Literal

import attrs

ApproverKind = Literal["client", "handler", "console", "channel"]


@attrs.frozen(kw_only=True)
class ApprovalSettings:
    timeout: float
    grants: Path  # The folder.
    permission_relay: bool
    approvers: frozenset[ApproverKind]
