"""The hosts that a sandbox refused, as `runtime status`, `runtime logs` and the log show them."""

import json
import logging
import math
import time
from typing import TYPE_CHECKING, Final, TypedDict

import trio

from actors.scrubbing import REDACTED, scrub
from runtime.config import Config
from runtime.config.model import SandboxConfig
from runtime.config.sandbox import sandboxes_of

from .secrets import all_secrets

if TYPE_CHECKING:
    from transports.sandbox.refusals import RefusedHost

logger = logging.getLogger(__name__)

MAX_KEPT: Final = 20
PERIOD: Final = 600.0  # In each, at most MAX_KEPT are noted, so that no server can fill the log.


class HostReport(TypedDict):
    host: str
    port: int
    reason: str
    allow: str | None  # The line of the config that would allow it.


def explain(report: HostReport) -> str:
    remedy = f". To allow it, set in its `sandbox`: {report['allow']}" if report["allow"] else ""
    host = f"[{report['host']}]" if ":" in report["host"] else report["host"]
    return f"its sandbox refused {host}:{report['port']}, which {report['reason']}{remedy}"


class RefusedHostLog:
    """The last refusals of one entry, in all of its processes."""

    def __init__(self, server: str, section: SandboxConfig, config: Config) -> None:
        self._server, self._section, self._config = server, section, config
        self._kept: dict[RefusedHost, tuple[str, HostReport]] = {}
        self._period_end, self._noted = -math.inf, 0

    def update(self, section: SandboxConfig, config: Config) -> None:
        """Once `hosts` has changed, a host may be allowed, and every line is out of date."""
        old, self._section, self._config = self._section, section, config
        if (old.hosts, old.written_hosts) != (section.hosts, section.written_hosts):
            self._kept.clear()
            self._noted = 0

    @property
    def reports(self) -> tuple[HostReport, ...]:
        return tuple(report for _, report in self._kept.values())

    @property
    def lines(self) -> list[str]:
        return [f"{at} {self._server}: {explain(report)}" for at, report in self._kept.values()]

    def note(self, refused: "RefusedHost") -> None:
        if (now := trio.current_time()) >= self._period_end:
            self._period_end, self._noted = now + PERIOD, 0
        if refused in self._kept or self._noted == MAX_KEPT:
            return
        self._noted += 1
        if len(self._kept) == MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        report = self._report(refused)
        self._kept[refused] = time.strftime("%Y-%m-%d %H:%M:%S"), report
        facts = {"server": self._server}
        logger.warning("%s: %s", self._server, explain(report), extra={"facts": facts})

    def _report(self, refused: "RefusedHost") -> HostReport:
        reason, entry = refused.denial.value, refused.entry
        # A host has been put in lower case, and a secret inside it too.
        secrets = [each.lower() for each in all_secrets(self._config)]
        host = scrub(str(refused.host), secrets)
        if entry and REDACTED in scrub(entry, secrets):
            reason += ". It holds a value that may be secret; list it by a `${VARIABLE}`"
            entry = None
        allow = self._line_with(entry) if entry else None
        return HostReport(host=host, port=refused.port, reason=reason, allow=allow)

    def _line_with(self, entry: str) -> str:
        hosts = json.dumps([*self._section.written_hosts, entry], ensure_ascii=False)
        is_json = self._config.path.suffix.lower().startswith(".json")
        return f'"hosts": {hosts}' if is_json else f"hosts = {hosts}"


def update_logs(logs: dict[str, RefusedHostLog], config: Config) -> None:
    """Leaves one log for each sandbox of a config, by its server's name."""
    sections = sandboxes_of(config)
    for name in logs.keys() - sections.keys():
        del logs[name]
    for name, section in sections.items():
        logs.setdefault(name, RefusedHostLog(name, section, config)).update(section, config)
