"""Progress reports, and their display in a terminal or a notebook."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

BAR_WIDTH = 20
DEFAULT_COLUMNS = 80  # for a terminal that reports a width of 0
# In seconds. A run that ends within INITIAL_DELAY shows no bar.
INITIAL_DELAY = 0.3
REDRAW_INTERVAL = 0.1


@dataclass(frozen=True)
class Progress:
    task: str
    done: int
    total: int | None  # None for an iterable of samples without a length
    seconds_left: float | None = None

    def __str__(self) -> str:
        if not self.total:
            return f"{self.task}: {self.done}"
        fraction = min(self.done / self.total, 1)
        text = (
            f"{self.task} [{'#' * int(fraction * BAR_WIDTH):-<{BAR_WIDTH}}] {int(100 * fraction)}%"
        )
        seconds = self.seconds_left or 0
        if seconds >= 100:
            return f"{text}, about {seconds / 60:.0f} min left"
        return f"{text}, about {seconds:.0f} s left" if seconds >= 1 else text


ProgressCallback: TypeAlias = Callable[[Progress], object]


class ProgressBar:
    """Redraws one line of `sys.stderr`. Notebooks support `\\r`, but not the code to erase it."""

    def __init__(self) -> None:
        self.next_draw_time = time.monotonic() + INITIAL_DELAY
        self.task = ""
        self.line_length = 0

    def draw(self, progress: Progress) -> None:
        starts_task = self.line_length and progress.task != self.task
        if (now := time.monotonic()) < self.next_draw_time and not starts_task:
            return
        self.next_draw_time, self.task = now + REDRAW_INTERVAL, progress.task
        line = str(progress)[: (shutil.get_terminal_size().columns or DEFAULT_COLUMNS) - 1]
        print(f"\r{line:<{self.line_length}}", end="", file=sys.stderr, flush=True)
        self.line_length = len(line)

    def erase(self) -> None:
        if self.line_length:
            print(f"\r{'':<{self.line_length}}\r", end="", file=sys.stderr, flush=True)


def is_interactive() -> bool:
    """Whether `sys.stderr` is a terminal or a notebook cell, whose stream is not a TTY."""
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)


@contextmanager
def open_progress_display(progress: bool | ProgressCallback | None) -> Iterator[ProgressCallback]:
    if callable(progress):
        yield progress
    elif progress or (progress is None and is_interactive()):
        bar = ProgressBar()
        try:
            yield bar.draw
        finally:
            bar.erase()
    else:
        yield lambda _: None
