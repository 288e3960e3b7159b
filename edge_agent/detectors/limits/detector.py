"""The limits as a detector: it raises a ``limit`` alarm for each channel that passes one."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from edge_agent.checkpoints import Checkpoint, SavedState
from edge_agent.detectors.block_clock import BlockClock
from edge_agent.detectors.contract import Finding, StreamSpec
from edge_agent.detectors.limits.channel import ChannelLimits, Standing
from edge_agent.detectors.limits.settings import LimitSettings
from edge_agent.messages import AlarmType
from edge_agent.quantities import Quantity
from edge_agent.signals import MOST_TURNS, Block, Channel, Layout

_NAMES_IN_A_REASON = 6
# Rarer readings say too little of the bridge as it is now.
_LONGEST_TURN_S = 86_400.0


class _Saved(Checkpoint):
    clock: BlockClock = Field(default_factory=BlockClock)
    channels: dict[str, Standing] = Field(default_factory=dict)


class Limits:
    """A ``StreamDetector`` for the limits on one source's slow channels."""

    armed = True

    def __init__(
        self,
        name: str,
        layout: Layout,
        limits: Sequence[LimitSettings],
        quantities: Sequence[Quantity],
        *,
        vouches: bool,
    ) -> None:
        self.name, self.vouches = name, vouches
        self.spec = StreamSpec(tuple(limit.channel for limit in limits))
        rows = {layout.slow_names.index(limit.channel): limit for limit in limits}
        self._watched = {
            row: ChannelLimits(rows[row], layout.slow[row], quantities) for row in rows
        }
        # An old file must not end, or prolong, what the present readings have begun.
        self._present, self._late = _Saved(), _Saved()
        self._cleared: set[str] = set()
        """The channels that have been plainly within their limits since a start or a reset.

        A silence that outlasts the delay counts as a start, since a doubt may then last as long.
        """

    def feed(self, block: Block) -> list[Finding]:
        state = self._state_for(block)
        start_s = state.clock.advance(block)
        tripped_s: list[float] = []
        for row, watched in self._watched.items() if block.readings else ():
            readings, name = block.readings[row], watched.channel.name
            if (known := np.isfinite(readings.values)).any():
                standing = state.channels.setdefault(name, Standing())
                times_s = start_s + readings.offsets_s[known]
                silent_s = times_s[0] - (standing.read_s or 0.0)
                if silent_s > watched.delay_s and state is self._present:
                    self._cleared.discard(name)
                tripped_s += watched.read(standing, times_s, readings.values[known])
                if state is self._late:
                    standing.latched = None
                elif name not in self._cleared and not standing.in_doubt:
                    self._cleared.add(name)
        return [self._finding(state, max(tripped_s, default=state.clock.now_s))]

    def _state_for(self, block: Block) -> _Saved:
        """Readings that come in their order are judged together, however late they are."""
        if not (block.late and self._present.clock.has_passed(block)):
            return self._present
        self._late = self._late if block.gap_s is None else _Saved()
        return self._late

    def _finding(self, state: _Saved, at_s: float) -> Finding:
        concerns, lasts_s, now_s = [], {}, state.clock.now_s
        for watched in self._watched.values():
            channel = watched.channel
            standing = state.channels.get(channel.name) or Standing()
            if concern := watched.concern(standing, at_s):
                concerns.append(concern)
            read_s = -math.inf if standing.read_s is None else standing.read_s
            lasts_s[channel.name] = read_s + _fresh_s(channel, standing) - now_s
        if concerns:
            reason, ago_s = concerns[0].explanation, now_s - at_s
            return Finding("unknown", "suspect", reason, 0, concerns=(*concerns,), ago_s=ago_s)
        if unread := [name for name, left_s in lasts_s.items() if left_s < 0]:
            return Finding(
                "unknown", "unknown", f"no recent reading of {_listed(unread)}", math.inf
            )
        if doubted := [name for name in lasts_s if name not in self._cleared]:
            return Finding("unknown", "suspect", f"may be beyond a limit: {_listed(doubted)}", 0)
        reason = f"within its limits: {_listed(list(lasts_s))}"
        reason += "; nothing else was checked" * self.vouches
        return Finding("healthy", "healthy", reason, min(lasts_s.values()))

    def reset(self, alarm_type: AlarmType, channel: str | None) -> None:
        self._cleared.discard(channel or "")
        for state in (self._present, self._late):
            state.channels.pop(channel or "", None)

    def save(self) -> SavedState:
        return self._present.dump()

    def restore(self, state: SavedState) -> None:
        self._present = _Saved.load(state)


def _fresh_s(channel: Channel, standing: Standing) -> float:
    """A logger that reads only a few times a day may miss a turn, as a faster one may."""
    turn_s = min(1 / channel.rate_hz, _LONGEST_TURN_S) if channel.rate_hz else 0.0
    return max(channel.stale_after_s(standing.interval_s or math.inf), MOST_TURNS * turn_s)


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMES_IN_A_REASON
    return ", ".join(names[:_NAMES_IN_A_REASON]) + f" and {more} more" * (more > 0)
