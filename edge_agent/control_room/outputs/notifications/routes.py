"""The ways to reach a person. A route's URL is a secret: it is in no name, error or log."""

import hashlib
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from edge_agent.control_room.outputs.notifications.text import Text
from edge_agent.control_room.settings import StepSettings, secret_lines
from edge_agent.errors import UserError, needs_extra

with needs_extra("console", "Notification"):
    import apprise
    from apprise.apprise import set_pool_size
    from apprise.utils.parse import parse_urls

# Its log lines may quote a URL.
logging.getLogger("apprise").propagate = False

MAX_ROUTES = 100
LEAST_ROOM = 640
"""Four text messages, which hold the bridge, the finding, what to do and the link."""
_LONGEST_CALL_S = 60
_TYPES = {
    None: apprise.NotifyType.INFO,
    "warning": apprise.NotifyType.WARNING,
    "major": apprise.NotifyType.FAILURE,
    "critical": apprise.NotifyType.FAILURE,
}
# Chat services act on these even in plain text. The others must get the text as it is.
_MENTION = re.compile(r"@(?=(everyone|here|channel|all)\b|[!&]?\d+>)")
_LITERAL = ("JSON", "XML", "Form", "E-Mail")


class Route:
    """One Apprise URL. ``number`` is its step and its place there, such as ``1.2``."""

    def __init__(self, url: str, number: str) -> None:
        service = apprise.Apprise.instantiate(url)
        if service is None:
            step, place = number.split(".")
            raise UserError(
                f"notify.steps: address {place} of step {step} is not a URL that Apprise can use; "
                "write it like mailto://user:password@example.org or json://host/path"
            )
        # By default Apprise passes on a text that is too long, which a provider refuses for ever.
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
            service.overflow_mode = apprise.OverflowMode.SPLIT
        self.id = hashlib.sha256(url.encode()).hexdigest()[:16]
        self.name = f"route {number} ({service.service_name})"
        self.subject = f"route-{number}"
        """Of the alarm that it raises when it fails."""
        self.room = max(service.body_maxlen, LEAST_ROOM)
        """How many characters a notification may have."""
        self._literal = str(service.service_name) in _LITERAL
        self._apprise = apprise.Apprise()
        self._apprise.add(service)

    def send(self, text: Text) -> str | None:
        """Why it was not delivered, or None."""
        title, body = (
            each if self._literal else _MENTION.sub("@\N{ZERO WIDTH SPACE}", each)
            for each in (text.title, text.body)
        )
        with self._apprise.notify(
            body,
            title,
            _TYPES[text.severity],
            body_format=apprise.NotifyFormat.TEXT,
            interpret_escapes=False,
            timeout=_LONGEST_CALL_S,
        ) as result:
            if result:
                return None
            said = " ".join(entry.message for entry in result.logs())
        # Apprise's words may quote the URL or the server's answer, so only their gist is kept.
        if status := re.search(r"error=([1-5]\d\d)\b", said):
            return f"the server answered with HTTP status {status[1]}"
        if re.search("connection error|timed out|timeout", said, re.IGNORECASE):
            return "the server could not be reached, or refused the connection or the login"
        return "the server did not accept it"


class Step(NamedTuple):
    settings: StepSettings
    routes: tuple[Route, ...]


def load_steps(settings: Sequence[StepSettings]) -> list[Step]:
    """A URL that stands in several steps is one route."""
    # Apprise sends on a few shared threads, which servers that hang would take from the others.
    set_pool_size(2 * MAX_ROUTES)
    routes: dict[str, Route] = {}
    steps = []
    for number, step in enumerate(settings, 1):
        where = f"notify.steps: the to_file of step {number}"
        lines = [*step.to, *(secret_lines(step.to_file, where) if step.to_file else ())]
        # Apprise's own tools take several on one line. Read as one, only the first would be called.
        urls = [url for line in lines for url in parse_urls(line) or [line]]  # type: ignore[no-untyped-call]
        for place, url in enumerate(urls, 1):
            if url not in routes:
                routes[url] = Route(url, f"{number}.{place}")
            if len(routes) > MAX_ROUTES:
                raise UserError(f"notify.steps: there are over {MAX_ROUTES} addresses; use fewer")
        steps.append(Step(step, tuple(routes[url] for url in dict.fromkeys(urls))))
    return steps
