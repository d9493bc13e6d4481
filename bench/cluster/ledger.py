"""The servers' own record of the calls that reached them."""

from collections import defaultdict


class Ledger:
    def __init__(self, path):
        path.touch()
        self.path, self._offset = path, 0
        self._entries = defaultdict(list)  # By mark and event: the servers that wrote one.

    def servers(self, mark, event):
        """Each server at which the call `began`, was `resumed` or was `cancelled`."""
        if self.path.stat().st_size > self._offset:
            self._read_on()
        return self._entries.get((mark, event), [])

    def _read_on(self):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            *lines, _ = file.read().split(b"\n")
        for line in lines:
            self._offset += len(line) + 1
            mark, event, server = line.decode().split()
            self._entries[int(mark), event].append(server)
