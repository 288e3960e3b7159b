"""The progress bar of every long command."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_REDRAW_S = 0.1


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share done. Draws on stderr, and only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Results that share the terminal must pass through rich, to land above the bar.
    console = Console(stderr=True, soft_wrap=True)
    # It is drawn from this thread, since a process with no other can fork its workers.
    with Progress(
        console=console, transient=True, redirect_stdout=sys.stdout.isatty(), auto_refresh=False
    ) as bar:
        task, drawn_s = bar.add_task(title, total=1), 0.0

        def advance(share: float) -> None:
            nonlocal drawn_s
            if time.monotonic() - drawn_s >= _REDRAW_S or share >= 1:
                bar.update(task, completed=share, refresh=True)
                drawn_s = time.monotonic()

        yield advance
