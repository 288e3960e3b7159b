"""A baseline from files, and an account of it, for ``edge-agent baseline learn``."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from edge_agent.detectors.baseline import learning
from edge_agent.detectors.baseline.file import Baseline, parse_baseline
from edge_agent.detectors.baseline.observation import Observation
from edge_agent.detectors.baseline.settings import Bands, ModeSettings
from edge_agent.detectors.baseline.wording import describe_change
from edge_agent.detectors.contract import WindowDetector
from edge_agent.detectors.table import DetectorTable
from edge_agent.errors import UserError
from edge_agent.features.dlm.weather import MOST_THERMOMETERS
from edge_agent.files import listed_paths
from edge_agent.offline.blas import one_thread
from edge_agent.offline.frequency_table import is_frequency_table, read_frequency_table
from edge_agent.offline.parallel import Cores, measure_in_order
from edge_agent.pipeline.steps import Job, Measured, Moment
from edge_agent.pipeline.windows import cut_windows
from edge_agent.recordings import Playlist, Selection
from edge_agent.settings import Settings

_WINDOWS_WANTED = {600: 24, 300: 24, 120: 24, 60: 8, 30: 8, 20: 8, 10: 8, 5: 8, 2: 4}
"""The longest window is taken of which the recordings hold this many."""
_MOST_WINDOW_VALUES = 1 << 25


def learn_baseline(
    paths: Path | str | Iterable[Path | str],
    *,
    window_s: float | None = None,
    max_frequency_hz: float | None = None,
    exclude_hz: Bands = (),
    selection: Selection | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
) -> Baseline:
    """Learn from a healthy structure's recordings or tables of frequencies; ``save`` the result.

    What ``edge-agent baseline learn`` prints as a note, such as a change within the data, is a
    warning here.
    """
    baseline, notes = learn_from_files(
        listed_paths(paths),
        selection or Selection(),
        window_s,
        max_frequency_hz,
        exclude_hz,
        Cores(jobs, scheduler),
    )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return baseline


@one_thread()
def learn_from_files(
    paths: Sequence[Path],
    selection: Selection,
    window_s: float | None,
    max_frequency_hz: float | None,
    exclude_hz: Bands,
    cores: Cores,
    on_progress: Callable[[float], None] = lambda share: None,
) -> tuple[Baseline, list[str]]:
    """The baseline, and notes for the user."""
    if window_s is not None and not 1 <= window_s <= 3600:
        raise UserError("--window must be from 1 to 3600 seconds")
    if max_frequency_hz is not None and not 1 <= max_frequency_hz <= 10_000:
        raise UserError("--max-frequency must be from 1 to 10000 Hz")
    if not all(np.shape(band) == (2,) and 0 <= band[0] < band[1] < 1e6 for band in exclude_hz):
        raise UserError(
            "each band to exclude must rise from one frequency to another, as 1.7-2.3 does"
        )
    tables = [path for path in paths if is_frequency_table(path, selection)]
    if len(tables) == len(paths):
        notes: list[str] = []
        rows = read_frequency_table(paths, selection, notes.append)
        return _learned([row for _, row in rows], exclude_hz, notes)
    if tables:
        raise UserError(
            f"{tables[0]} is a table of frequencies; give tables or recordings, not both"
        )
    cores = cores.for_files(paths)
    playlist = Playlist(paths, selection, workers=cores.jobs, purpose="vibration")
    layout = playlist.layout
    modes = ModeSettings(
        window_s=window_s or _fitting_window_s(playlist), max_frequency_hz=max_frequency_hz
    )
    with closing(DetectorTable(Settings(site="learn", gateway="learn", modes=modes))) as table:
        (detector,) = table.detectors(layout, only="baseline")
        assert isinstance(detector, WindowDetector)
        spec = detector.spec
        if spec.n_samples * len(spec.channels) > _MOST_WINDOW_VALUES:
            raise UserError("the windows would be too large; lower --window or --max-frequency")

        def jobs() -> Iterator[Job]:
            for window in cut_windows(playlist.blocks(), layout, spec):
                on_progress(playlist.progress)
                if window.usable.any():
                    yield Job(Moment(window.time_s, window.elapsed_s), detector, window)

        steps = measure_in_order(jobs(), table, layout, cores, f"learn {paths}")
        observations = [step.measurement for step in steps if isinstance(step, Measured)]
    if not observations and playlist.problems:
        raise UserError(playlist.problems[0])
    notes = [*playlist.notes, *playlist.problems]
    if playlist.guessed:
        notes.append(f"took {', '.join(layout.names)} for vibration; choose with --channels")
    baseline, notes = _learned(observations, exclude_hz, notes)
    baseline.sample_rate_hz, baseline.analysis_rate_hz = layout.sample_rate_hz, spec.sample_rate_hz
    return baseline, notes


def _learned(
    observations: Sequence[Observation], exclude_hz: Bands, notes: list[str]
) -> tuple[Baseline, list[str]]:
    baseline = learning.learn_baseline([each.without(exclude_hz) for each in observations])
    baseline.exclude_hz = tuple((low, high) for low, high in exclude_hz)
    if change := baseline.monitor.change:
        words = describe_change(change, baseline.span_s)
        notes.append(f"the structure changed while it was learned. {words}")
    if unused := [
        name for name in observations[-1].thermometers if name not in baseline.temperatures
    ]:
        notes.append(
            f"left out {', '.join(unused)}: a baseline takes the first {MOST_THERMOMETERS} "
            "thermometers that read in a third of the windows"
        )
    return parse_baseline(baseline.text(), "the baseline"), notes


def _fitting_window_s(playlist: Playlist) -> float:
    runs_s: list[float] = []
    for block in playlist.blocks():
        if block.gap_s is not None or not runs_s:
            runs_s.append(1e-6)
        runs_s[-1] += block.duration_s
        # Stop reading once it is clear that there is plenty.
        if sum(runs_s) > 6 * 3600 * (max(2 * playlist.progress, 0.1) if runs_s[-1] > 600 else 1):
            return next(s for s in _WINDOWS_WANTED if s <= max(*runs_s, 2))
    counts = {s: sum(run_s // s for run_s in runs_s) for s in _WINDOWS_WANTED}
    return next((s for s, wanted in _WINDOWS_WANTED.items() if counts[s] >= wanted), 2)


def _duration(seconds: float) -> str:
    for length_s, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * length_s:
            return f"{seconds / length_s:.3g} {unit}"
    return f"{seconds:.3g} s"


def describe(baseline: Baseline) -> str:
    """What a baseline covers, and what it can detect."""
    range_c = baseline.monitor.thermometers.range_c
    variances = baseline.monitor.regression.scatter.variances[0].sum(axis=0) / 100**2
    lines = [
        f"Learned from {baseline.windows} windows of {_duration(baseline.window_s)} "
        f"over {_duration(baseline.span_s)}.",
        "mode  frequency  found in  scatter",
    ]
    modes = zip(baseline.frequencies_hz, baseline.tracks.presence, variances, strict=True)
    for number, (frequency_hz, presence, variance) in enumerate(modes, 1):
        lines.append(f"{number:4}  {frequency_hz:#6.4g} Hz  {presence:8.0%}  {variance**0.5:7.2%}")
    if range_c:
        lines.append(
            f"Covers {range_c[0]:.1f} to {range_c[1]:.1f} °C. "
            "Beyond that it goes on judging and learning, with wider limits at first."
        )
    else:
        lines.append(
            "No temperature was found (name its columns with --temperatures), so the modes are "
            "judged by how they move together."
        )
    lines.append(
        f"Smallest change it can detect: a loss of {baseline.smallest_change:.1%} in all modes."
    )
    if baseline.span_s < 7 * 86_400:
        lines.append(
            "It saw under a week, so it is unsure of other weather; learn from more when you can."
        )
    return "\n".join(lines)
