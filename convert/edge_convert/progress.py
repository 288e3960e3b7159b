"""Progress bars and remarks, on stderr."""

import sys
from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

from edge_agent.cli.progress import progress_bar
from edge_agent.errors import printable

T = TypeVar("T")


def track(items: Collection[T], title: str) -> Iterator[T]:
    return track_some(items, len(items), title)


def track_some(items: Iterable[T], count: int, title: str) -> Iterator[T]:
    if count:
        with progress_bar(title) as show:
            for done, item in enumerate(items, 1):
                yield item
                show(done / count)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)
