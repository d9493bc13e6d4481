"""The command's log."""

import json
import logging
import sys
import threading
from contextlib import contextmanager

import pytest

from runtime import logs

logger = logging.getLogger("runtime.test")


class Stderr:
    """Keeps what is written to it. While `is_read` is clear, it blocks as a full pipe does."""

    def __init__(self):
        self.records = []
        self.is_read = threading.Event()
        self.is_read.set()

    def write(self, text):
        self.is_read.wait()
        if "unwritable" in text:
            raise BrokenPipeError
        self.records.append(text)


@contextmanager
def open_log(secrets=(), level=logging.INFO, **options):
    loggers = list(map(logging.getLogger, ["", "runtime", "actors", "transports"]))
    levels = [each.level for each in loggers]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", stderr := Stderr())
        patch.setattr(logging.root, "handlers", [])
        patch.setattr(logs, "_FLUSH_TIMEOUT", 10)
        logs.set_up(level, secrets, **options)
        try:
            yield stderr
        finally:
            stderr.is_read.set()
            logs.flush()
            for each, old in zip(loggers, levels, strict=True):
                each.setLevel(old)


@pytest.mark.parametrize("as_json", [False, True])
def test_secrets_are_kept_out_of_messages_and_tracebacks(as_json):
    with open_log(["sesame"], as_json=as_json) as stderr:
        logs.hide(["refreshed"])
        logger.error("sent %s", "sesame", exc_info=ValueError("refreshed"))
    (record,) = stderr.records
    assert "ValueError" in record and "sesame" not in record and "refreshed" not in record


@pytest.mark.parametrize("as_json", [False, True])
def test_a_long_record_is_cut_but_not_within_a_secret(as_json):
    with open_log(["sesame"], as_json=as_json) as stderr:
        for padding in range(6):
            logger.info("x" * padding + "sesame" * 10_000)
    assert [len(each) < 16_200 and "ses" not in each for each in stderr.records] == [True] * 6


def test_a_message_can_neither_forge_a_record_nor_control_the_terminal():
    with open_log() as stderr:
        logger.info("one\n12:00:00 ERROR two\x1b[2J")
    assert stderr.records[0].endswith("INFO one\n    12:00:00 ERROR two\\x1b[2J\n")


def test_a_json_record_is_one_line():
    with open_log(as_json=True) as stderr:
        logger.info("one\ntwo", extra={"facts": {"server": "s"}})
    (line,) = stderr.records[0].splitlines()
    assert json.loads(line).items() >= {"message": "one\ntwo", "server": "s"}.items()


def test_libraries_log_no_requests_even_when_verbose():
    with open_log(level=logging.DEBUG) as stderr:
        logging.getLogger("some_library").info("a whole request")
        logger.debug("ours")
    assert len(stderr.records) == 1 and "ours" in stderr.records[0]


def test_an_unread_stderr_costs_records_and_blocks_nothing():
    with open_log() as stderr:
        stderr.is_read.clear()
        for number in range(2000):
            logger.info("%d", number)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(logs, "_FLUSH_TIMEOUT", 0)
            logs.flush()
    assert len(stderr.records) in (1000, 1001)  # The writer may have taken one from the queue.


def test_the_log_goes_on_after_a_failed_write():
    with open_log() as stderr:
        logger.info("unwritable")
        logger.info("next")
    assert len(stderr.records) == 1


def test_only_the_latest_of_the_secrets_that_reloads_replaced_are_kept(monkeypatch):
    monkeypatch.setattr(logs, "_MAX_FORMER_SECRETS", 2)
    with open_log() as stderr:
        for number in range(4):
            logs.hide(["lasting", f"token-{number}"])
        logger.info("lasting token-0 token-1 token-2 token-3")
    assert stderr.records[0].endswith("[redacted] token-0 [redacted] [redacted] [redacted]\n")
