"""One line of progress, for long runs at a terminal."""

import sys
from time import monotonic

_QUIET_SECONDS, _REFRESH_SECONDS = 2.0, 0.25


class Progress:
    def __init__(self, name: str, blocks: int) -> None:
        self._name, self._blocks, self.finished = name, blocks, 0
        self._start, self._shown = monotonic(), False
        self._next = self._start + _QUIET_SECONDS
        self._stream = sys.stderr if sys.stderr and sys.stderr.isatty() else None

    def show(self) -> None:
        if self._stream and (now := monotonic()) >= self._next:
            self._next, self._shown = now + _REFRESH_SECONDS, True
            state = f"{self.finished} of {self._blocks} blocks, {now - self._start:.0f} s"
            print(f"\rsimulating {self._name[:32]}: {state}", end="", file=self._stream, flush=True)

    def clear(self) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=self._stream, flush=True)
