"""Opens the settings' sources, and builds the pipeline on them."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from edge_agent.detectors.table import DetectorTable
from edge_agent.errors import UserError
from edge_agent.pipeline.core import Pipeline
from edge_agent.settings import Settings
from edge_agent.signals import Layout
from edge_agent.sources import Source, open_source


@dataclass(frozen=True)
class Assembly:
    sources: tuple[Source, ...]
    pipeline: Pipeline
    table: DetectorTable
    shadow: Path | None = None

    def afresh(self) -> "Assembly":
        """With a blank pipeline, for the layouts that the sources have now."""
        layouts = [source.layout for source in self.sources]
        return replace(self, pipeline=_pipeline(self.table, layouts, self.shadow))


def _pipeline(table: DetectorTable, layouts: Sequence[Layout], shadow: Path | None) -> Pipeline:
    settings, assessments = table.settings, table.settings.mqtt.assessments
    try:
        detectors = table.for_sources(layouts)
        trial = table.shadow(shadow, layouts) if shadow else None
        return Pipeline(layouts, settings, detectors, shadow=trial, assessments=assessments)
    except UserError:
        if not any(layout.pending for layout in layouts):
            raise
    # What is missing may come with a folder's first file, and the state is unknown until then.
    with suppress(UserError):
        return Pipeline(layouts, settings, table.detectors(layouts), assessments=assessments)
    ready = [each for kind in ("impact", "limits") for each in table.detectors(layouts, only=kind)]
    return Pipeline(layouts, settings, ready)


def assemble(
    settings: Settings, sources: Sequence[Source | None] = (), *, shadow: Path | None = None
) -> Assembly:
    """Anything that does not load or fit is a ``UserError``. Close ``table`` when done.

    ``sources`` take the place of the settings' own, each of which is opened for a None.
    """
    if not (sources := sources or [None] * len(settings.sources)):
        raise UserError("source: missing; add it to the settings as config.example.yaml shows")
    with ExitStack() as on_failure:
        table = DetectorTable(settings)
        on_failure.callback(table.close)
        opened = tuple(
            source or open_source(settings.sources[index], table.expected)
            for index, source in enumerate(sources)
        )
        pipeline = _pipeline(table, [source.layout for source in opened], shadow)
        on_failure.pop_all()
    return Assembly(opened, pipeline, table, shadow)
