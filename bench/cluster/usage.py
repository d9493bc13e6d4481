"""What Valkey has done, by its own INFO."""

import re
import time
from collections import Counter

import attrs


@attrs.frozen
class Usage:
    commands: Counter  # Those that a script runs count too.
    bytes: float  # In and out.
    cpu_seconds: float
    seconds: float

    @classmethod
    def of(cls, valkey):
        text = valkey.cli("info", "commandstats", "stats", "cpu")
        calls = re.findall(r"^cmdstat_(\S+):calls=(\d+)", text, re.M)

        def total(pattern):
            return sum(map(float, re.findall(rf"^(?:{pattern}):(\S+)", text, re.M)))

        return cls(
            Counter({name: int(count) for name, count in calls if name != "info"}),
            total("total_net_input_bytes|total_net_output_bytes"),
            total("used_cpu_sys|used_cpu_user"),
            time.monotonic(),
        )

    def __sub__(self, earlier):
        pairs = (attrs.astuple(each, recurse=False) for each in (self, earlier))
        return Usage(*(now - then for now, then in zip(*pairs, strict=True)))
