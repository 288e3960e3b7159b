"""Chooses the picture and the training of an SST recipe."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_agent.errors import UserError
from edge_agent.features.sst_grid import DEFAULT_OCTAVES, PAPER_SHAPE
from edge_agent.features.sst_input import SstFeatures
from edge_convert.examples import Examples
from edge_convert.options import Options
from edge_convert.progress import say
from edge_convert.recipes.contract import Job, Plan
from edge_convert.recipes.images import fitting
from edge_convert.recipes.images.backbones import BACKBONES
from edge_convert.recipes.images.networks import build_network
from edge_convert.recipes.images.weights import find_weights, load_weights
from edge_convert.recipes.network import NetworkRecipe
from edge_convert.survey import Survey

_WORDS = {
    "head": ("pooled", "flatten"),
    "split": ("none", "image", "signal"),
    "engine": ("fast", "ssqueezepy"),
    "scaling": ("log", "linear"),
}
"""The first of each is the default."""
_COLUMN_SAMPLES = 8
"""About the shortest wavelet's width: narrower columns only repeat each other."""
_SIDES = range(32, 1025)
"""A backbone halves its input five times."""


@dataclass(frozen=True)
class _Choices:
    head: Any
    split: Any
    engine: Any
    scaling: Any

    @classmethod
    def of(cls, options: Options) -> "_Choices":
        chosen = {}
        for name, words in _WORDS.items():
            chosen[name] = (getattr(options, name) or words[0]).strip().lower()
            if chosen[name] not in words:
                raise UserError(f"--{name} is {chosen[name]!r}; use one of {', '.join(words)}")
        return cls(**chosen)


class ImageRecipe(NetworkRecipe):
    enough_windows = 600
    calibration_count = 96
    standardise = False
    takes_image_options = True
    takes_temperatures = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._backbone = BACKBONES[name.removeprefix("sst-")]
        self._weights: Path | None = None

    def plan(self, survey: Survey, options: Options) -> Plan:
        choices = _Choices.of(options)
        low_hz, high_hz = survey.band_hz
        rate_hz = min(survey.sample_rate_hz, float(f"{2.6 * high_hz:.2g}"))
        high_hz = min(high_hz, rate_hz / 2)
        n_samples = round((options.window_s or survey.window_s) * rate_hz)
        self._weights = find_weights(self._backbone, options.weights)
        shape = options.image_size or _default_shape(n_samples, choices.split, bool(self._weights))
        least = _SIDES.start * (2 if choices.split == "image" else 1)
        if min(shape) < least or max(shape) not in _SIDES:
            raise UserError(f"each side of --image-size must be {least} to {_SIDES[-1]}")
        features = SstFeatures(
            shape=shape,
            # A logarithmic axis has no 0 Hz.
            band_hz=(low_hz or high_hz / 2**DEFAULT_OCTAVES, high_hz),
            scaling=choices.scaling,
            segments=4 if choices.split == "signal" else 1,
            engine=choices.engine,
        )
        if self._weights and str(options.weights or "imagenet").lower() != "imagenet":
            # The wrong file should not cost an hour of making pictures first.
            load_weights(self._backbone.build((32, 32, 3)), self._backbone, self._weights)
        return Plan(rate_hz, n_samples, features)

    def fit_network(self, training: Examples, validation: Examples, job: Job) -> Any:
        options, choices = job.options, _Choices.of(job.options)
        network = build_network(
            self._backbone,
            training.shape,
            len(job.dataset.label_names),
            head=choices.head,
            tiled=choices.split != "none",
        )
        if self._weights:
            load_weights(network.backbone, self._backbone, self._weights)
        if options.freeze:
            fit, epochs = fitting.fit_head, fitting.HEAD_EPOCHS
        else:
            fit, epochs = (
                (fitting.fine_tune, 2) if self._weights else (fitting.fit_from_scratch, 16)
            )
        schedule = fitting.Schedule(
            options.epochs or epochs, options.batch_size or 16, options.seed, job.work_dir
        )
        say(
            f"{self._backbone.title} from {'pretrained' if self._weights else 'random'} weights: "
            f"{len(training)} pictures of {training.shape[0]}x{training.shape[1]}, "
            f"{schedule.epochs} epochs"
        )
        if options.freeze and not self._weights:
            # Unmeasured, the statistics would let the signal die out within a few layers.
            fitting.settle_statistics(network, training, schedule)
        fit(network, training, validation, schedule)
        return network.whole


def _default_shape(n_samples: int, split: str, pretrained: bool) -> tuple[int, int]:
    """The paper's, unless the window is too short to fill it."""
    if n_samples >= _COLUMN_SAMPLES * PAPER_SHAPE[1]:
        return (80, 120) if split == "signal" else PAPER_SHAPE
    if pretrained:
        # Filters learned on photographs miss a line that moves by a row or two.
        return 192, 64 if split == "image" else 32
    return (96, 32) if split == "signal" else (96, 64)
