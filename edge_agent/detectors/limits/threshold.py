"""One level with a delay and a deadband, after ISA-18.2."""

from dataclasses import dataclass

import numpy as np

from edge_agent.signals import Floats


@dataclass
class Threshold:
    """Switches once the readings have spent the delay more beyond the level than short of it.

    Counting both ways, and not from the last crossing, lets a noisy channel trip it too.
    """

    passed: bool = False
    pending_s: float = 0.0
    """How much of the delay has run towards switching."""
    onset_s: float = 0.0
    """When that began, or when the level was first passed while ``passed`` holds."""
    furthest: float = 0.0
    """How far beyond the level it has been for the length of a delay."""

    def switches(
        self, times_s: Floats, spans_s: Floats, excess: Floats, delay_s: float, deadband: float
    ) -> list[int]:
        """Take readings that lie ``excess`` beyond the level; returns those that switch it."""
        found: list[int] = []
        start = 0
        while start < len(excess):
            votes = excess[start:] < -deadband if self.passed else excess[start:] > 0
            if not (self.pending_s or votes.any()):
                break
            # Lindley's recursion: a running sum that is held at zero from below.
            sums = self.pending_s + np.cumsum(np.where(votes, spans_s[start:], -spans_s[start:]))
            pending_s = sums - np.minimum.accumulate(np.minimum(sums, 0))
            done = votes & (pending_s >= delay_s * (1 - 1e-9))
            last = int(done.argmax()) if done.any() else len(votes) - 1
            before_s = np.concatenate(([self.pending_s], pending_s[:last]))
            if not self.passed and len(fresh := np.flatnonzero(before_s == 0)):
                self.onset_s = float(times_s[start + fresh[-1]])
            if not done.any():
                self.pending_s = float(pending_s[-1])
                break
            self.passed, self.pending_s = not self.passed, 0.0
            if self.passed:
                self.furthest = float(np.median(excess[start:][: last + 1][votes[: last + 1]]))
            found.append(start + last)
            start += last + 1
        return found
