"""Runs files through the pipeline at full speed, with no broker and no stored state."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path

from edge_agent.detectors.baseline.detector import BaselineDetector
from edge_agent.detectors.baseline.file import Baseline
from edge_agent.detectors.contract import Detector, WindowDetector
from edge_agent.detectors.table import DetectorTable, unwatched
from edge_agent.errors import UserError
from edge_agent.files import listed_paths
from edge_agent.inference.settings import AcceleratorSettings
from edge_agent.messages import Durable, Message
from edge_agent.offline.blas import on_one_thread
from edge_agent.offline.evidence import decide_again
from edge_agent.offline.frequency_table import is_frequency_table, read_frequency_table
from edge_agent.offline.parallel import Cores, measure_in_order
from edge_agent.pipeline.core import Output, Pipeline
from edge_agent.pipeline.steps import Checked, Found, Measured, Moment, Step
from edge_agent.recordings import Playlist, Selection
from edge_agent.settings import Settings, load_settings
from edge_agent.settings.replay import FileSettings
from edge_agent.signals import Layout
from edge_agent.store.evidence import is_evidence

STREAM = "replay"
# The impact trigger needs this much to know the background, and to have found no impact.
_BACKGROUND_S = 60.0


def replay(
    paths: Path | str | Iterable[Path | str],
    baseline: Baseline | Path | str | None = None,
    model: Path | str | None = None,
    *,
    settings: Settings | Path | str | None = None,
    selection: Selection | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
) -> "Replay":
    """Judge files as a gateway would have. Iterate over the result for its messages.

    ``baseline`` and ``model`` take the place of those in ``settings``, which are a gateway's.
    """
    if settings is None:
        settings = Settings(site="replay", gateway="replay")
    elif not isinstance(settings, Settings):
        settings = load_settings(Path(settings))
    learned = baseline if isinstance(baseline, Baseline) else None
    files = {"model": model, "baseline": baseline}
    changes: dict[str, object] = {k: Path(v) for k, v in files.items() if isinstance(v, Path | str)}
    if baseline is not None:
        changes["modes"] = settings.modes.model_copy(update={"enabled": True})
    # A running gateway holds the Edge TPU.
    changes["accelerator"] = AcceleratorSettings(runtime=settings.accelerator.runtime)
    return Replay(
        listed_paths(paths),
        settings.model_copy(update=changes),
        selection or Selection(),
        baseline=learned,
        cores=Cores(jobs, scheduler),
        on_progress=on_progress,
    )


class Replay:
    """Recordings, tables of frequencies, or one evidence file. Any ``cores`` give the same."""

    def __init__(
        self,
        paths: Sequence[Path],
        settings: Settings,
        selection: Selection,
        *,
        cores: Cores,
        baseline: Baseline | None = None,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> None:
        """What ``selection`` leaves unsaid is taken from the settings' source of files."""
        if source := next((s for s in settings.sources if isinstance(s, FileSettings)), None):
            unsaid = vars(Selection())
            said = {key: each for key, each in vars(selection).items() if each != unsaid[key]}
            selection = replace(Selection.from_settings(source), **said)
        self._paths, self._selection = paths, selection
        self._one_of_several = len(settings.sources) > 1
        # Without its sources, a live gateway's settings publish under the simulated root.
        self.settings = settings.model_copy(update={"source": None})
        self._baseline, self._cores, self._on_progress = baseline, cores, on_progress
        self.problems: list[str] = []
        """What was lost or could not be judged. Whole once ``messages`` has ended."""
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Message]:
        """The messages, and then a warning for each problem."""
        with closing(self.messages()) as messages:
            yield from on_one_thread(messages)
        for problem in self.problems:
            warnings.warn(problem, stacklevel=2)

    def messages(self) -> Generator[Message, None, None]:
        numbers = count(1)
        with closing(DetectorTable(self.settings, self._baseline)) as table:
            for output in self._outputs(table):
                if isinstance(output, Durable):
                    yield output.numbered(STREAM, next(numbers))
                elif isinstance(output, Message):
                    yield output

    def _outputs(self, table: DetectorTable) -> Iterator[Output]:
        first = self._paths[0]
        if is_evidence(first):
            if len(self._paths) > 1:
                raise UserError(f"{first} is an evidence file; replay it on its own")
            return decide_again(first, table)
        if is_frequency_table(first, self._selection):
            return self._from_tables(table)
        return self._from_recordings(table)

    def _from_recordings(self, table: DetectorTable) -> Iterator[Output]:
        cores = self._cores.for_files(self._paths)
        playlist = Playlist(
            self._paths, self._selection, expected=table.expected, workers=cores.jobs
        )
        self.problems, self.notes = playlist.problems, playlist.notes
        layout = playlist.layout
        detectors = table.detectors(layout)
        pipeline = Pipeline(layout, self.settings, detectors, assessments=True, evidence=False)

        def steps() -> Iterator[Step]:
            for block in playlist.blocks():
                yield from pipeline.cut(block)
                self._on_progress(playlist.progress)

        heard: set[str] = set()
        checked_s = 0.0
        run = f"replay {self._paths} {self._baseline and self._baseline.model_dump_json()}"
        for index, step in enumerate(measure_in_order(steps(), table, layout, cores, run)):
            if not index and self.settings.structure.model_fields_set:
                yield pipeline.structure(step.at.time_s)
            if isinstance(step, Measured | Found):
                heard.add(step.detector.name)
            checked_s += pipeline.intakes[0].frame_s * isinstance(step, Checked)
            yield from pipeline.apply(step)
        yield from pipeline.finish()
        alarmed = any(message.kind == "alarm" for message in pipeline.current())
        watched = checked_s >= _BACKGROUND_S and any(each.name == "impact" for each in detectors)
        self._explain(layout, detectors, heard, judged=bool(heard) or alarmed or watched)

    def _explain(
        self, layout: Layout, detectors: Sequence[Detector], heard: set[str], *, judged: bool
    ) -> None:
        """Say what was not judged. It is a problem if that was asked for, or is everything."""
        first = self._paths[0]
        windowed = [each for each in detectors if isinstance(each, WindowDetector)]
        # Beside a model, nobody has asked for a baseline that has yet to be learned.
        for detector in [each for each in windowed if each.armed] or windowed:
            if detector.name not in heard:
                spec = detector.spec
                lack = "hammer blow with a whole" if spec.trigger else "unbroken"
                grave = detector.armed or not judged
                (self.problems if grave else self.notes).append(
                    f"{first}: the {detector.name} judged nothing, as the data holds no "
                    f"{lack} window of {spec.duration_s:g} s"
                )
        if missing := unwatched(self.settings, [layout]):
            (self.notes if self._one_of_several else self.problems).append(missing)
        if not any(each.armed or isinstance(each, WindowDetector) for each in detectors):
            self.problems.append(
                f"{first}: nothing was judged, as no model, baseline or limit applies to its "
                "channels; give -c settings with limits, or name the vibration with --channels"
            )
        unitless = layout.channels and all(channel.unit != "g" for channel in layout.channels)
        if unitless and self.settings.impact.enabled and not self.problems:
            self.notes.append("impacts were not watched for, as no channel has a unit such as g")

    def _from_tables(self, table: DetectorTable) -> Iterator[Output]:
        if table.bundle:
            raise UserError(
                f"{self._paths[0]} holds frequencies, and a model needs signals; "
                "leave the model out, or give recordings"
            )
        rows = read_frequency_table(self._paths, self._selection, self.notes.append)
        modes = self.settings.modes.model_copy(update={"window_s": rows[0][1].duration_s})
        detector = BaselineDetector(table.baseline, None, modes, self.settings.structure)
        layout = Layout((), detector.spec.sample_rate_hz)
        if self.settings.limits:
            self.notes.append("the settings' limits were not watched, as they need recordings")
        pipeline = Pipeline(layout, self.settings, [detector], assessments=True)
        for index, (time_s, row) in enumerate(rows):
            yield from pipeline.apply(Measured(Moment(time_s, row.elapsed_s), detector, row))
            self._on_progress(index / len(rows))
