"""Network inputs: computed once, kept on disk and served in batches."""

import hashlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from edge_agent.errors import UserError
from edge_agent.features.contract import Features
from edge_agent.signals import Floats, Samples
from edge_convert.dataset import Dataset, Indices
from edge_convert.progress import track

CLIP = 8.0
"""Standard deviations. One outlier must not take the resolution of int8 from all the rest."""


def _zero() -> Floats:
    return np.zeros(())


def _one() -> Floats:
    return np.ones(())


@dataclass(frozen=True)
class Scaling:
    """A network is fed (value - mean) / spread. By default that is the value itself."""

    signal_mean: NDArray[Any] = field(default_factory=_zero)
    signal_spread: NDArray[Any] = field(default_factory=_one)
    temperature_offset: NDArray[Any] = field(default_factory=_zero)
    temperature_spread: NDArray[Any] = field(default_factory=_one)
    clip: float = np.inf

    def signal(self, values: NDArray[Any]) -> Samples:
        return self._scaled(values, self.signal_mean, self.signal_spread)

    def temperatures(self, values_c: Floats) -> Samples:
        return self._scaled(values_c, self.temperature_offset, self.temperature_spread)

    def _scaled(self, values: NDArray[Any], mean: NDArray[Any], spread: NDArray[Any]) -> Samples:
        scaled = (values.astype(np.float32) - mean.astype(np.float32)) / spread.astype(np.float32)
        return np.nan_to_num(scaled, copy=False).clip(-self.clip, self.clip)


def temperature_statistics(temperatures_c: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance over the windows in which every thermometer had a reading."""
    whole = temperatures_c[~np.isnan(temperatures_c).any(axis=1)]
    mean_c = whole.mean(axis=0)
    return mean_c, (whole - mean_c).T @ (whole - mean_c) / len(whole)


class FeatureStore:
    """The features of a data set's windows. Those of an interrupted run are used again."""

    def __init__(self, dataset: Dataset, features: Features, folder: Path) -> None:
        self.dataset, self.features = dataset, features
        self._extract = features.extractor(dataset.spec.sample_rate_hz, dataset.spec.n_samples)
        first = self._compute(0)
        name = hashlib.sha256(features.model_dump_json().encode()).hexdigest()[:16]
        values, done = folder / f"{name}.npy", folder / f"{name}.done.npy"
        mode: Any = "r+" if done.exists() else "w+"
        count = len(dataset.labels)
        # A mapped file that finds the disk full ends the process without a word.
        if mode == "w+" and count * first.nbytes > shutil.disk_usage(folder).free:
            raise UserError(
                f"the features take {count * first.nbytes / 1e6:,.0f} MB, more than is free at "
                f"{folder}; write the bundle to a larger disk, or take fewer records"
            )
        self.values: NDArray[Any] = open_memmap(values, mode, first.dtype, (count, *first.shape))
        """(windows, rows, ...)"""
        self._done = open_memmap(done, mode, bool, (count,))

    def _compute(self, index: int) -> NDArray[Any]:
        usable = self.dataset.usable[index, :, None]
        lost = np.float32(0 if self.features.per_sensor else "nan")
        return self._extract(np.where(usable, self.dataset.samples[index], lost))

    def fill(self, indices: Indices) -> None:
        for index in track(indices[~self._done[indices]], "Features"):
            self.values[index] = self._compute(index)
            self._done[index] = True


class Examples:
    """One for each good sensor of each window, or for each window if the features join sensors."""

    def __init__(self, store: FeatureStore, indices: Indices, scaling: Scaling) -> None:
        store.fill(indices)
        dataset = store.dataset
        usable = dataset.usable[indices]
        if not store.features.per_sensor:
            usable = usable.sum(axis=1, keepdims=True) > usable.shape[1] // 2
        places, self._rows = np.nonzero(usable)
        self._store, self.scaling = store, scaling
        self.windows: Indices = indices[places]
        """Each example's window in the data set."""
        self.labels: Indices = dataset.labels[self.windows]
        self.shape: tuple[int, ...] = store.values.shape[2:]
        self.thermometers: int = dataset.input_temperatures_c.shape[1]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: Indices | slice | int) -> NDArray[Any]:
        """The features as they were extracted, before any scaling."""
        return np.asarray(self._store.values[self.windows[which], self._rows[which]])

    def batch(self, which: Indices | slice) -> dict[str, Samples]:
        """Scaled float32 inputs: ``signal``, and ``temperatures`` where it is given them."""
        inputs = {"signal": self.scaling.signal(self[which])}
        if self.thermometers:
            values_c = self._store.dataset.input_temperatures_c[self.windows[which]]
            inputs["temperatures"] = self.scaling.temperatures(values_c)
        return inputs

    def sample(self, count: int) -> Indices:
        """At most ``count`` examples, spread evenly over the labels and the records."""
        order = np.argsort(self.labels, kind="stable")
        return order[np.unique(np.linspace(0, len(order) - 1, count).astype(np.intp))]

    def statistics(self, *, signal: bool = True) -> Scaling:
        """The scaling that standardises these examples; with ``signal`` off, their temperatures."""
        mean_c, covariance = temperature_statistics(
            self._store.dataset.input_temperatures_c[self.windows]
        )
        spread_c = np.sqrt(np.diag(covariance)).clip(1)
        if not signal:
            return Scaling(temperature_offset=mean_c, temperature_spread=spread_c)
        values = self[self.sample(5000)]
        spread = np.nanstd(values, axis=0)
        floor = 0.05 * np.median(spread) + 1e-12
        return Scaling(np.nanmean(values, axis=0), spread.clip(floor), mean_c, spread_c, CLIP)
