"""Progress bars and remarks, on stderr."""

from collections.abc import Collection, Iterator
from typing import TypeVar

from rich.console import Console

from edge_agent.cli.progress import progress_bar

T = TypeVar("T")


def track(items: Collection[T], title: str) -> Iterator[T]:
    if len(items):
        with progress_bar(title) as show:
            for done, item in enumerate(items, 1):
                yield item
                show(done / len(items))


def say(text: str) -> None:
    Console(stderr=True).print(text, markup=False, highlight=False, soft_wrap=True)
