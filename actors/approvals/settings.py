"""The settings of the approvals actor. Their defaults are in the config."""

from typing import Literal

import attrs

from transports.store import Store

ApproverKind = Literal["client", "handler", "console", "channel"]


@attrs.frozen(kw_only=True)
class ApprovalSettings:
    timeout: float
    grants: Store
    permission_relay: bool
    approvers: frozenset[ApproverKind]
