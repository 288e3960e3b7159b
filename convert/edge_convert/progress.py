"""Progress bars and remarks, on stderr."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

T = TypeVar("T")


def bar(*, keep: bool = False) -> Progress:
    """A bar that vanishes when done. One to ``keep`` also shows where stderr is no terminal."""
    console = Console(stderr=True)
    return Progress(
        console=console,
        transient=not keep,
        disable=not (keep or console.is_terminal),
        refresh_per_second=4,
        redirect_stdout=False,
    )


def track(items: Iterable[T], description: str, *, keep: bool = False) -> Iterator[T]:
    with bar(keep=keep) as progress:
        yield from progress.track(items, description=description)


def say(text: str) -> None:
    Console(stderr=True).print(text, markup=False, highlight=False, soft_wrap=True)
