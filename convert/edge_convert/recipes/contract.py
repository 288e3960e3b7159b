"""What training asks of a recipe. A model from outside is a recipe whose ``fit`` returns it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_agent.features.contract import Features
from edge_agent.signals import Floats
from edge_convert.dataset import Dataset, Indices
from edge_convert.examples import Scaling
from edge_convert.options import Options
from edge_convert.splits import Split, split
from edge_convert.survey import Survey


@dataclass(frozen=True)
class Plan:
    """The windows to cut and what to make of them."""

    sample_rate_hz: float
    n_samples: int
    features: Features
    labels: tuple[str, ...] | None = None
    """The order of the network's outputs, if it is not the manifest's natural order."""


@dataclass(frozen=True)
class Job:
    """All that one fit may depend on."""

    dataset: Dataset
    survey: Survey
    plan: Plan
    options: Options
    cache_dir: Path
    """Shared by all fits of a run. It outlasts an interruption, and goes when the run succeeds."""
    work_dir: Path
    """Likewise, for this fit alone."""

    def split(self, indices: Indices, count: int) -> Split:
        options = self.options
        return split(self.dataset, indices, count, options.seed, random=options.random_split)


@dataclass(frozen=True)
class Fitted:
    """A network that gives a probability for each label."""

    model: Any
    """A Keras model or full-int8 TFLite bytes. A second, smaller input takes the temperatures."""
    features: Features
    scaling: Scaling
    held_out: Indices
    """Windows to calibrate the confidence on."""
    held_out_probabilities: Floats | None = None
    """If the model did learn from them: what it gave for each under cross-validation."""


class Recipe(ABC):
    enough_windows = 1000
    """With fewer, overlapping windows are added."""
    most_shifts = 8
    """Overlapping windows start at least a window's length over this apart."""
    calibration_count = 300
    """Examples from which the int8 ranges are taken."""
    folds: int | None = None
    """For a recipe so cheap that it is cross-validated, then fitted to everything, by default."""
    may_shorten_window = False
    """Whether the default window gives way where the records are too few or too short for it."""
    takes_image_options = False
    takes_temperatures = True
    needs_temperatures = False
    """Even where they tell the label, as a network that came trained on them does."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def plan(self, survey: Survey, options: Options) -> Plan:
        """Check the options and choose. Called before any long work."""

    @abstractmethod
    def fit(self, indices: Indices, job: Job) -> Fitted:
        """Learn from these windows of the data set, and from no others."""
