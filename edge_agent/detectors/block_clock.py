"""A stream detector's own clock, which it saves with the rest of its state."""

from dataclasses import dataclass

from edge_agent.signals import Block

# Blocks that follow each other may be labelled this far apart, as when NTP steps the clock.
_RESTART_S = 60.0


@dataclass
class BlockClock:
    """Seconds of blocks and gaps. It never runs back."""

    now_s: float = 0.0
    end_time_s: float | None = None

    def has_passed(self, block: Block) -> bool:
        """Whether the block is older than the last one."""
        return self.end_time_s is not None and block.time_s < self.end_time_s - _RESTART_S

    def advance(self, block: Block) -> float:
        """Returns the time of the block's start."""
        missed_s = 0.0 if self.end_time_s is None else block.time_s - self.end_time_s
        # Only the labels tell how long a restart took.
        start_s = self.now_s + (block.gap_s or missed_s * (missed_s > _RESTART_S))
        self.now_s, self.end_time_s = start_s + block.duration_s, block.time_s + block.duration_s
        return start_s
