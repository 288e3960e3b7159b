"""A baseline, and its file: JSON with a format version. Changes are in log frequency."""

import json
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)

from edge_agent.detectors.baseline.thermal import LAGS_S
from edge_agent.errors import UserError
from edge_agent.features.modes import Complexes
from edge_agent.files import replacing
from edge_agent.signals import Floats

VERSION = 1
_MAX_BYTES = 2_000_000


def _array(values: Any) -> Floats:
    try:
        array = np.array(values, float)
    except (TypeError, OverflowError) as error:
        raise ValueError("expected numbers") from error
    if not np.isfinite(array).all():
        raise ValueError("expected finite numbers")
    # Rounded here and not on saving, so that a baseline judges alike before and after its file.
    return np.array([float(f"{each:.6g}") for each in array.flat]).reshape(array.shape)


Array = Annotated[Floats, PlainValidator(_array), PlainSerializer(np.ndarray.tolist)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Curve(_Part):
    """The expected frequencies: straight lines between the rows, which reach past ``range_c``."""

    range_c: tuple[float, float]
    """What was learned."""
    temperatures_c: Array
    frequencies_hz: Array
    """(temperatures, modes)"""
    doubts: Array
    """(temperatures, modes) The standard error of each frequency."""

    @cached_property
    def _table(self) -> Floats:
        return np.stack([np.log(self.frequencies_hz), self.doubts])

    def at(self, temperatures_c: Floats) -> tuple[Floats, Floats]:
        """The log frequencies and their doubts, each (rows, modes)."""
        knots = len(self.temperatures_c)
        position = np.interp(temperatures_c, self.temperatures_c, np.arange(knots))
        below = np.minimum(position.astype(int), knots - 2)
        share = (position - below)[:, None]
        values = self._table[:, below] * (1 - share) + self._table[:, below + 1] * share
        return values[0], values[1]


class Limits(_Part):
    """How healthy modes stray from what is expected. A test is of all modes, then of each."""

    covariance: Array
    """(modes, modes)"""
    allowances: Array
    """(tests,) A change up to this is never evidence, however long it lasts."""
    inflations: Array
    """(tests,) How many windows it takes to say as much as one independent window."""
    season: Array
    """(modes,) How the weather moved them, where a year will move them much further."""


class Thermal(_Part):
    """The modes against temperature."""

    measured_range_c: tuple[float, float]
    """Of the thermometers' mean, which swings further than the lagged temperature of ``curve``."""
    offsets_c: Array
    lag_weights: Array
    lag_c: float = Field(ge=0)
    """How far the lagged temperature usually is from the measured one."""
    curve: Curve
    limits: Limits
    frost_limits: Limits | None = None
    """None unless there was enough frost to measure them."""

    @property
    def range_c(self) -> tuple[float, float]:
        lows, highs = zip(self.measured_range_c, self.curve.range_c, strict=True)
        return min(lows), max(highs)


class Tracks(_Part):
    """How the modes show up in identification."""

    presence: Array
    """(modes,) The share of windows in which each was found."""
    absence_limits: Array
    """(modes,) The evidence of absence that a healthy structure rarely reached."""
    company: Array
    """(modes,) How often something else that could pass for each was found near it."""
    clutter: float = Field(ge=0)
    empty_run: int = Field(ge=0)
    """How many windows in a row with no mode at all are usual."""
    shapes: Array | None = None
    """(modes, channels, 2) Real and imaginary parts."""

    @cached_property
    def templates(self) -> Complexes | None:
        return None if self.shapes is None else self.shapes @ np.array([1, 1j])


class Baseline(_Part):
    """All that was learned from a healthy structure."""

    format: Literal["edge-agent baseline"] = "edge-agent baseline"
    version: int = VERSION
    channels: tuple[str, ...] = ()
    """Empty if it was learned from a table."""
    temperatures: tuple[str, ...] = ()
    sample_rate_hz: float | None = Field(default=None, gt=0)
    """Of the recordings."""
    analysis_rate_hz: float | None = Field(default=None, gt=0, le=1e6)
    """What they were decimated to."""
    window_s: float = Field(gt=0)
    step_s: float = Field(gt=0)
    """The time that each learned window stands for."""
    longest_wait_s: float = Field(gt=0)
    """The longest usual time from one window to the next."""
    windows: int = Field(gt=0)
    span_s: float
    smallest_change: float
    tracks: Tracks
    frequencies_hz: Array
    """(modes,) The means, which with ``limits`` serve when there is no temperature."""
    limits: Limits
    thermal: Thermal | None = None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        n, tracks, thermal = self.frequencies_hz.size, self.tracks, self.thermal
        each_mode = [self.frequencies_hz, tracks.presence, tracks.absence_limits, tracks.company]
        sound = n > 0 and all(_is_positive(each, n) for each in each_mode)
        sound &= tracks.shapes is None or tracks.shapes.shape == (n, len(self.channels), 2)
        all_limits = [self.limits, *([thermal.limits, thermal.frost_limits] if thermal else [])]
        for limits in filter(None, all_limits):
            sound = sound and limits.covariance.shape == (n, n) and limits.season.shape == (n,)
            sound = sound and _is_positive(np.linalg.eigvalsh(limits.covariance), n)
            sound &= _is_positive(limits.allowances, n + 1) & _is_positive(limits.inflations, n + 1)
        if thermal:
            curve, knots = thermal.curve, thermal.curve.temperatures_c.size
            sound = sound and knots > 1 and _is_positive(np.diff(curve.temperatures_c), knots - 1)
            sound &= _is_positive(curve.frequencies_hz, knots, n)
            sound &= _is_positive(curve.doubts, knots, n)
            sound &= thermal.lag_weights.shape == LAGS_S.shape and thermal.offsets_c.ndim == 1
        if not sound or tracks.presence.max() > 1 or tracks.company.max() >= 1:
            raise ValueError("its tables do not fit together")
        return self


def _is_positive(array: NDArray[Any], *shape: int) -> bool:
    return array.shape == shape and bool((array > 0).all())


def load_baseline(path: Path) -> Baseline:
    """Read a baseline file. Anything wrong with it is a ``UserError``."""
    remedy = "make one with 'edge-agent baseline learn'"
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(_MAX_BYTES))
    except OSError as error:
        raise UserError(f"cannot read the baseline {path}: {error.strerror}") from error
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or content.get("format") != "edge-agent baseline":
        raise UserError(f"{path} is not a baseline, or is cut short; {remedy}")
    if content.get("version") != VERSION:
        raise UserError(
            f"{path} has baseline format {content.get('version')!r:.20}, and this release reads "
            f"format {VERSION}; upgrade edge-agent"
        )
    try:
        return Baseline.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "baseline"
        raise UserError(f"{path} is damaged ({where}: {first['msg']}); {remedy}") from error


def save_baseline(baseline: Baseline, path: Path) -> None:
    """Write it whole or not at all."""
    with replacing(path) as file:
        file.write(baseline.model_dump_json(indent=1).encode())
