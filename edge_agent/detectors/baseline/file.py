"""A baseline, and its file: JSON with a format version."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, ValidationError, model_validator

from edge_agent.detectors.baseline.migration import upgrade_file
from edge_agent.detectors.baseline.settings import Bands
from edge_agent.detectors.baseline.shapes import Shapes
from edge_agent.detectors.baseline.tracks import Tracks
from edge_agent.errors import UserError
from edge_agent.features.dlm.changes import ChangeTest
from edge_agent.features.dlm.monitor import Monitor
from edge_agent.features.dlm.stored import Stored, same_shapes
from edge_agent.features.dlm.weather import HOUR_S, MOST_THERMOMETERS
from edge_agent.files import refuse_foreign, replacing

VERSION = 2
MOST_TRACKS = 16
_MAX_BYTES = 4_000_000


class Baseline(Stored):
    """All that was learned from a healthy structure. A detector goes on learning in a copy."""

    format: Literal["edge-agent baseline"] = "edge-agent baseline"
    version: int = VERSION
    channels: tuple[str, ...] = Field(default=(), max_length=1024)
    """Empty if it was learned from a table."""
    temperatures: tuple[str, ...] = Field(default=(), max_length=MOST_THERMOMETERS)
    sample_rate_hz: PositiveFloat | None = None
    """Of the recordings."""
    analysis_rate_hz: float | None = Field(default=None, gt=0, le=1e6)
    """What they were decimated to."""
    window_s: PositiveFloat
    exclude_hz: Bands = ()
    longest_wait_s: PositiveFloat
    """The longest usual time from one window to the next."""
    windows: int = Field(gt=0)
    span_s: float = Field(ge=0)
    frequencies_hz: tuple[PositiveFloat, ...] = Field(min_length=1, max_length=MOST_TRACKS)
    """Each mode's median when it was first learned."""
    tracks: Tracks
    shapes: Shapes
    monitor: Monitor
    digest: str = Field(default="", exclude=True)
    """Of the file that it was read from."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        each, channels = np.ones(len(self.frequencies_hz)), len(self.channels)
        monitor = Monitor.prior(each, len(self.temperatures), np.ones((5, len(each))))
        if not self.monitor.test.levels.size:
            self.monitor.test = monitor.test
        if not (
            same_shapes(self.monitor, monitor)
            and same_shapes(self.tracks, Tracks.blank(each, np.append(each, 1), 0))
            and same_shapes(self.shapes, Shapes.blank(len(each), channels))
            and len(self.shapes.places) == channels
            and bool(self.temperatures)
            <= self.monitor.thermometers.in_mean
            <= len(self.temperatures)
        ):
            raise ValueError("its tables do not fit together")
        return self

    @property
    def smallest_change(self) -> float:
        """The sudden loss in all modes that it finds within a day, as a share of 1."""
        windows_an_hour = self.tracks.presence * max(HOUR_S / self.window_s, 1 / 4)
        return round(float(-np.expm1(-self.monitor.smallest_change(windows_an_hour) / 100)), 4)

    def text(self) -> str:
        """Its file, which holds what was learned and no evidence of a change."""
        copy = self.model_copy(deep=True)
        copy.monitor.forget()
        copy.monitor.test = ChangeTest.blank(0, 0)
        copy.shapes.forget_recent()
        copy.tracks.misses = copy.tracks.misses.clip(max=0)
        return copy.model_dump_json(indent=1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it whole or not at all."""
        with replacing(Path(path)) as file:
            file.write(self.text().encode())


def check_replaceable(path: Path) -> None:
    refuse_foreign(path, "baseline", ".json", b"edge-agent baseline")


def digest_of(*basis: object) -> str:
    return hashlib.sha256(json.dumps(basis, sort_keys=True).encode()).hexdigest()[:16]


def parse_baseline(text: str | bytes, name: object) -> Baseline:
    """Anything wrong with it is a ``UserError`` that begins with its ``name``."""
    remedy = "make one with 'edge-agent baseline learn'"
    try:
        content: Any = json.loads(text[:_MAX_BYTES])
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or content.get("format") != "edge-agent baseline":
        raise UserError(f"{name} is not a baseline, or is cut short; {remedy}")
    if content.get("version") not in (1, VERSION):
        raise UserError(
            f"{name} has baseline format {content.get('version')!r:.20}, and this release reads "
            f"formats up to {VERSION}; upgrade edge-agent"
        )
    digest = digest_of(content)
    try:
        return Baseline.model_validate(
            (upgrade_file(content) if content["version"] == 1 else content) | {"digest": digest}
        )
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "baseline"
        raise UserError(f"{name} is damaged ({where}: {first['msg']}); {remedy}") from error
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise UserError(f"{name} is damaged (its tables do not fit together); {remedy}") from error


def load_baseline(path: Path) -> Baseline:
    try:
        with path.open("rb") as file:
            return parse_baseline(file.read(_MAX_BYTES), path)
    except OSError as error:
        raise UserError(f"cannot read the baseline {path}: {error.strerror}") from error
