"""A launchd agent. Its keys are in launchd.plist(5)."""

import plistlib
from pathlib import Path

import attrs

from .definition import Commands, ServiceDefinition


@attrs.frozen
class LaunchdAgent:
    name: str
    user_id: int

    @property
    def files(self) -> list[Path]:
        return [Path.home() / "Library/LaunchAgents" / f"{self.name}.plist"]

    @property
    def enable(self) -> Commands:
        return [("launchctl", "bootstrap", f"gui/{self.user_id}", str(self.files[0]))]

    @property
    def disable(self) -> Commands:
        return [("launchctl", "bootout", f"gui/{self.user_id}/{self.name}")]

    def render(self, definition: ServiceDefinition) -> bytes:
        return plistlib.dumps(
            {
                "Label": self.name,
                "ProgramArguments": list(definition.command),
                "EnvironmentVariables": dict(definition.environment),
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "ExitTimeOut": definition.stop_timeout,
                "ProcessType": "Interactive",  # Else it is throttled, while a user waits for it.
            }
        )
