"""Compares the modes after an impact with those before it."""

from collections.abc import Sequence

from edge_agent.checkpoints import Checkpoint, SavedState
from edge_agent.detectors.contract import Finding
from edge_agent.messages import Alarm, ModeReading
from edge_agent.pipeline.alarms import AlarmBank

# Further apart than this, two frequencies are taken for different modes.
_SAME_MODE = 0.1


class _Saved(Checkpoint):
    modes: list[ModeReading]
    struck_s: float | None


class Aftermath:
    """Updates open impact alarms from the first modal window that lies wholly after them."""

    name = "aftermath"

    def __init__(self, alarms: AlarmBank) -> None:
        self._alarms = alarms
        self._modes: list[ModeReading] = []
        self._shaking = False
        self._struck_s: float | None = None
        """The time of the latest impact whose modes are still to be compared."""

    def note(self, finding: Finding, at_s: float) -> None:
        """An impact lasts from its first report until its waveform is whole."""
        if any(each.type == "impact" and each.anew for each in finding.concerns):
            self._struck_s, self._shaking = at_s, True
        if finding.evidence:
            self._shaking = False

    def hear(self, modes: list[ModeReading], start_s: float, end_s: float) -> list[Alarm]:
        before, struck_s = self._modes, self._struck_s
        if struck_s is not None and struck_s < end_s and (start_s <= struck_s or self._shaking):
            return []
        self._modes = modes
        if struck_s is None or end_s <= struck_s:
            return []
        self._struck_s = None
        compared, words = compare(before, modes)
        return [
            self._alarms.update(alarm, modes=compared, explanation=f"{alarm.explanation} {words}")
            for alarm in self._alarms.active()
            if alarm.type == "impact" and not alarm.modes
        ]

    def save(self) -> SavedState:
        return _Saved(modes=self._modes, struck_s=self._struck_s).dump()

    def restore(self, state: SavedState) -> None:
        saved = _Saved.load(state)
        self._modes, self._struck_s = saved.modes, saved.struck_s


def compare(
    before: Sequence[ModeReading], after: Sequence[ModeReading]
) -> tuple[list[ModeReading], str]:
    """The modes after, each with its frequency before as ``expected_hz``, and that in words."""
    candidates = sorted(
        (abs(new.frequency_hz / old.frequency_hz - 1), i, j)
        for i, new in enumerate(after)
        for j, old in enumerate(before)
        if None in (new.track, old.track) or new.track == old.track
    )
    partner: dict[int, int] = {}
    for distance, i, j in candidates:
        if distance < _SAME_MODE and i not in partner and j not in partner.values():
            partner[i] = j
    # Two close modes that fall together are each nearest to the other's old place. Without tracks
    # to tell them apart, they are taken to have kept their order.
    untracked = [i for i, j in partner.items() if None in (after[i].track, before[j].track)]
    rising = sorted((partner[i] for i in untracked), key=lambda j: before[j].frequency_hz)
    partner |= zip(sorted(untracked, key=lambda i: after[i].frequency_hz), rising, strict=True)
    modes, words = [], []
    for i, mode in enumerate(after):
        was_hz = before[partner[i]].frequency_hz if i in partner else None
        modes.append(mode.model_copy(update={"expected_hz": was_hz}))
        if was_hz:
            change = mode.frequency_hz / was_hz - 1
            words.append(f"{was_hz:.3f} to {mode.frequency_hz:.3f} Hz ({change:+.1%})")
    if not words:
        return modes, "No mode after it could be matched with one before it."
    return modes, f"Modes before and after: {', '.join(words)}."
