"""A run of messages, read once into a gateway's record and the rows of its CSV.

Memory does not grow with the summaries: they are worked off as a table, a batch at a time.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice

import polars as pl

from edge_agent.errors import UserError
from edge_agent.messages import Alarm, Assessment, Durable, Message, Summary
from edge_agent.ranges import Ranges
from edge_agent.reports.coverage import PENDING_S
from edge_agent.reports.episodes import episodes
from edge_agent.reports.record import GatewayRecord
from edge_agent.reports.spreadsheet import Spreadsheet, message_row, text_table
from edge_agent.reports.summaries import ORDER, SummaryColumns
from edge_agent.reports.trends import Trend
from edge_agent.store.history import parse_message

StoredMessage = tuple[str, str]
"""A message as a gateway keeps it: its subtopic and its JSON."""

_PARSED_AT_ONCE = 250
"""So many summaries stay in the processor's cache; 10,000 take twice as long each."""
_BATCH_CELLS = 500_000
"""About 16 MB of numbers, whether a summary has 5 channels or 256."""
_BATCH_EVENTS = 10_000


class Gathering:
    """Messages from before ``since`` say how things stood at the start."""

    def __init__(self, sheet: Spreadsheet, since: datetime | None, until: datetime | None) -> None:
        self.damaged = 0
        """Stored messages that could not be read."""
        self._sheet = sheet
        self._since_s = since.timestamp() if since else -math.inf
        self._until_s = until.timestamp() if until else math.inf
        self._first_s, self._last_s = math.inf, -math.inf
        self._source: tuple[str, str] | None = None
        self._simulated = False
        self._seen: defaultdict[str, Ranges] = defaultdict(Ranges)
        self._trend = Trend()
        self._events: list[Durable] = []
        self._before: list[Alarm] = []
        self._judged: Counter[tuple[str, str, str]] = Counter()
        self._summaries = SummaryColumns()
        self._rows: list[dict[str, object]] = []
        self._orders: list[int] = []

    def read(self, messages: Iterable[Message | StoredMessage]) -> None:
        messages, order = iter(messages), 0
        while some := list(islice(messages, _PARSED_AT_ONCE)):
            orders: Sequence[int] = range(order, order := order + len(some))
            payloads = [each[1] for each in some if type(each) is tuple and each[0] == "summary"]
            if len(payloads) < len(some):
                found = {at: text for at in orders if (text := self._take(some[at - order], at))}
                payloads, orders = list(found.values()), list(found)
            self.damaged += self._summaries.add(payloads, orders)
            if self._summaries.cells >= _BATCH_CELLS or len(self._rows) >= _BATCH_EVENTS:
                self._work_off()
        self._work_off()

    def _take(self, message: Message | StoredMessage, order: int) -> str | None:
        """Take an event. A summary's JSON is handed back, to be read with the others."""
        if isinstance(message, tuple):
            if message[0] == "summary":
                return message[1]
            try:
                message = parse_message(message[1])
            except ValueError:
                self.damaged += 1
                return None
        if isinstance(message, Assessment) or (
            isinstance(message, Durable) and self._is_new(message)
        ):
            if isinstance(message, Summary):
                return message.model_dump_json()
            self._event(message, order)
        return None

    def _is_new(self, message: Durable) -> bool:
        seq, seen = message.seq, self._seen[message.stream]
        new = not (seq and seq in seen)
        seen.add(seq, seq)
        return new

    def _event(self, message: Durable | Assessment, order: int) -> None:
        time_s = message.time.timestamp()
        if time_s > self._until_s:
            return
        self._source = message.site, message.gateway
        self._simulated |= message.simulated
        if isinstance(message, Durable):
            self._events.append(message)
        if time_s < self._since_s:
            if isinstance(message, Alarm):
                self._before.append(message)
            return
        if isinstance(message, Assessment):
            self._judged[message.detector, message.condition, message.label or ""] += 1
        self._first_s, self._last_s = min(self._first_s, time_s), max(self._last_s, time_s)
        self._rows.append(message_row(message))
        self._orders.append(order)

    def _work_off(self) -> None:
        summaries = self._summaries.table(self._since_s, self._until_s)
        self.damaged += summaries.damaged
        tables = []
        if len(summaries.rows):
            self._source = summaries.rows["site"][-1], summaries.rows["gateway"][-1]
            self._simulated |= summaries.rows["simulated"].any()
            self._first_s = min(self._first_s, float(summaries.starts_s.min()))
            self._last_s = max(self._last_s, float(summaries.ends_s.max()))
            summaries.add_to(self._trend)
            tables.append(summaries.for_a_spreadsheet())
        if self._rows:
            tables.append(text_table(self._rows).with_columns(pl.Series(ORDER, self._orders)))
        if len(tables) > 1:
            tables = [pl.concat(tables, how="diagonal_relaxed").sort(ORDER)]
        if tables:
            self._sheet.add(tables[0].drop(ORDER))
        self._summaries, self._rows, self._orders = SummaryColumns(), [], []

    def finish(self, now: datetime | None) -> GatewayRecord:
        """With no ``until``, the period runs to ``now`` if a live gateway has fallen silent."""
        if self._source is None:
            raise UserError("there are no messages to report on; choose a period with data")
        start_s = self._since_s if math.isfinite(self._since_s) else self._first_s
        end_s = max(self._last_s, start_s)
        if math.isfinite(self._until_s):
            end_s = self._until_s
        elif now and not self._simulated and now.timestamp() - self._last_s > PENDING_S:
            end_s = now.timestamp()
        streams = {stream: index for index, stream in enumerate(self._seen)}
        events = sorted(self._events, key=lambda event: (streams[event.stream], event.seq))
        alarms = episodes([each for each in events if isinstance(each, Alarm)])
        alarms = [each for each in alarms if each.end_s >= self._since_s]
        # An alarm that was open at the start keeps its earlier rows, at the head of the sheet.
        wanted = {id(event) for episode in alarms for event in episode.events}
        if earlier := [message_row(each) for each in self._before if id(each) in wanted]:
            self._sheet.add(text_table(earlier), first=True)
        return GatewayRecord(
            *self._source,
            self._simulated,
            (min(start_s, end_s), end_s),
            self._trend,
            alarms,
            [each for each in events if not isinstance(each, Alarm)],
            dict(self._judged),
        )
