"""Messages and progress bars, on standard error."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Sequence

_SHAPE = "{desc} |{bar:24}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}]"
_MAX_STACKED = 12


def say(message: str) -> None:
    # A log on a full disk must not cost a result.
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def count_results(count: int) -> str:
    return f"{count} result{'' if count == 1 else 's'}"


class _Lines:
    """Stands in for a bar where tqdm is not installed."""

    def __init__(self, desc: str, total: int, **_: Any) -> None:
        self.desc, self.total, self.n = desc, total, 0

    def update(self, steps: int = 1) -> None:
        self.n += steps
        say(f"{self.desc}: {self.n}/{self.total}")

    def close(self) -> None:
        pass


def _bar(label: str, total: int, **options: Any) -> Any:
    try:
        from tqdm import tqdm
    except ImportError:
        return _Lines(label, total)
    return tqdm(desc=label, total=total, bar_format=_SHAPE, **options)


class Bars:
    """A bar for each configuration, and one more while a step has progress of its own."""

    def __init__(self, labels: Sequence[str], steps: int) -> None:
        self._inner: Any = None
        # Stacked bars need cursor movements, which would litter a log or overflow the screen.
        if sys.stderr.isatty() and len(labels) <= _MAX_STACKED:
            self._bars = [_bar(label.ljust(max(map(len, labels))), steps) for label in labels]
        else:
            self._bars = [_bar("Measuring", steps * len(labels))]

    def within_step(self, what: str, done: int, total: int) -> None:
        if self._inner is None or self._inner.total != total:
            self._close_inner()
            self._inner = _bar(what.capitalize(), total, leave=False)
        self._inner.update(done - self._inner.n)

    def step(self, index: int) -> None:
        self._close_inner()
        self._bars[index % len(self._bars)].update()

    def _close_inner(self) -> None:
        if self._inner is not None:
            self._inner.close()
            self._inner = None

    def close(self) -> None:
        self._close_inner()
        for bar in self._bars:
            bar.close()
