"""The settings of the approvals actor. Their defaults are in the config."""

from pathlib import Path

import attrs


@attrs.frozen(kw_only=True)
class ApprovalSettings:
    timeout: float
    grants: Path  # The folder.
    permission_relay: bool
