import tomllib
from ipaddress import ip_address

import pytest

from runtime.app.refused_hosts import MAX_KEPT, PERIOD, RefusedHostLog
from runtime.config import from_table
from transports.sandbox.refusals import Denial, RefusedHost


@pytest.fixture
def log(tmp_path):
    entry = {"command": "a", "env": {"KEY": "${KEY}"}, "sandbox": {"hosts": ["${HOST}", "ü.test"]}}
    environ = {"KEY": "MixedCaseKey", "HOST": "db.test"}
    config = from_table({"servers": {"s": entry}}, tmp_path / "config.toml", environ)
    return RefusedHostLog("s", config.servers["s"].sandbox, config)


@pytest.mark.parametrize(
    ("refused", "entry"),
    [
        (RefusedHost("a.test", 443, Denial.UNLISTED), "a.test"),
        (RefusedHost("a.test", 22, Denial.UNLISTED), "a.test:22"),
        (RefusedHost("ü.test", 443, Denial.PRIVATE, ip_address("fd00::1")), "[fd00::1]:443"),
    ],
)
async def test_the_line_has_the_entries_as_they_were_written(log, refused, entry):
    log.note(refused)
    assert tomllib.loads(log.reports[0]["allow"]) == {"hosts": ["${HOST}", "ü.test", entry]}


async def test_a_secret_in_a_host_is_not_shown(log, caplog):
    log.note(RefusedHost("mixedcasekey.a.test", 443, Denial.UNLISTED))
    assert log.reports[0]["host"] == "[redacted].a.test"
    assert "mixedcase" not in f"{log.reports}{log.lines}{caplog.text}".lower()


async def test_a_server_that_tries_many_hosts_fills_nothing(mock_clock, log, caplog):
    for number in range(1000):
        log.note(RefusedHost(f"n{number // 2}.test", 443, Denial.UNLISTED))
    assert len({each["host"] for each in log.reports}) == len(caplog.records) == MAX_KEPT
    mock_clock.jump(PERIOD)
    log.note(RefusedHost("late.test", 443, Denial.UNLISTED))
    assert len(log.lines) == MAX_KEPT and "late.test" in log.lines[-1]
