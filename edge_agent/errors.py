"""Errors that a user can act on, and text that is safe to show."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Bad input or a bad set-up. The text is one line that names the cause and the fix."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap imports of optional libraries, so that a missing one names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"{purpose} needs the '{extra}' extra ({error.name} is not installed); "
            f"in the project's folder run: pip install '.[{extra}]'"
        ) from error


def printable(text: object) -> str:
    """Names and notes come from other people, and must not steer the terminal."""
    return "".join(each if each.isprintable() else " " for each in str(text))
