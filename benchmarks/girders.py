"""Simulated hammer tests of girders that share no code with the project's own simulator.

Each is a Rayleigh-Ritz beam on two elastic bearings, struck once in each file of 2 s. They differ
from our girder in what a recipe might have come to rely on: when the blow falls, how long it rings,
how heat acts and how the noise is spread over the sensors.
"""

from dataclasses import dataclass

import numpy as np
from nptdms import ChannelObject, RootObject, TdmsWriter
from scipy import linalg

from edge_convert.manifest import write_manifest

RATE_HZ = 1000
_TIMES_S = np.arange(2 * RATE_HZ) / RATE_HZ
_ORDERS = np.arange(1, 11)
_ALONG = (np.arange(200) + 0.5) / 200


@dataclass(frozen=True)
class RitzGirder:
    """Places are shares of the span, and masses shares of the girder's own."""

    rigid_hz: float
    """The first mode at 20 °C, were the bearings rigid."""
    bearing: float
    """Each bearing's stiffness, in EI / L³."""
    softening: float
    """The share of that which is lost at 50 °C. Most of it goes above 40 °C."""
    damping: float
    delay_s: tuple[float, float]
    """The blow falls between these. A logger that triggers on it leaves no time before."""
    places: tuple[float, float, float]
    masses: tuple[float, float]
    noise: float = 0.25
    """As a share of the record's RMS."""
    own_noise: bool = True
    """Whether that is each sensor's own RMS, or that of all five."""
    scatter: float = 0.002
    """Of the stiffness, from test to test."""

    def states(self):
        hung = [(place, mass) for mass in self.masses for place in self.places]
        return {"US": (0, 0)} | {f"DS{number}": each for number, each in enumerate(hung, 1)}

    def record(self, state, top_c, rng):
        """(5, samples) in g."""
        place, added = self.states()[state]
        heat = (top_c - 20) / 30
        shapes, hung, ends = _basis(_ALONG), _basis(place), _basis([0, 1])
        mass = shapes.T @ shapes / len(shapes) + added * hung.T @ hung
        bending = np.diag([0, 0, *(np.pi * _ORDERS) ** 4 / 2]) * (1 - 0.06 * heat)
        bearing = self.bearing * (1 - self.softening * (0.3 * heat + 0.7 * heat**4))
        stiffness = (bending + bearing * ends.T @ ends) * rng.normal(1, self.scatter)
        values, vectors = linalg.eigh(stiffness, mass)
        hz = np.sqrt(values) * self.rigid_hz / np.pi**2
        hz, vectors = hz[hz < 0.45 * RATE_HZ, None], vectors[:, hz < 0.45 * RATE_HZ]

        phases = 2 * np.pi * hz * np.maximum(_TIMES_S - rng.uniform(*self.delay_s), 0)
        damping = self.damping * rng.lognormal(0, 0.1, hz.shape)
        passed = np.exp(-((hz / rng.uniform(180, 320)) ** 2))
        rings = hz * passed * np.exp(-damping * phases) * np.sin(phases)
        struck = _basis(rng.uniform(0.1, 0.9)) @ vectors
        signal = (_basis(np.linspace(1, 5, 5) / 6) @ vectors * struck) @ rings
        signal *= 1e-3 * rng.lognormal(0, 0.3)
        level = signal.std(axis=1, keepdims=True) if self.own_noise else signal.std()
        return signal + self.noise * level * rng.standard_normal(signal.shape)

    def write(self, folder, each, seed):
        """So many records of each state, from 20 to 50 °C. Returns their manifest."""
        folder.mkdir(parents=True)
        rng = np.random.default_rng(seed)
        rows = [("file", "label")]
        for number, state in enumerate(list(self.states()) * each):
            top_c = rng.uniform(20, 50)
            read_c = 20 + (top_c - 20) * np.array([1, 0.6, 0.3]) + rng.normal(0, 0.3, 3)
            channels = [
                *_channels("A", self.record(state, top_c, rng), "g", 1 / RATE_HZ),
                *_channels("T", read_c[:, None].repeat(2, axis=1), "degC", 1.0),
            ]
            with TdmsWriter(folder / f"{number}.tdms") as writer:
                writer.write_segment([RootObject({"simulated": "Ritz girder"}), *channels])
            rows.append((f"{number}.tdms", state))
        write_manifest(folder / "manifest.csv", rows)
        return folder / "manifest.csv"


def _basis(places):
    """(places, functions): a shift, a tilt and the sines of a simply supported beam."""
    places = np.atleast_1d(places)[:, None]
    return np.hstack([np.ones_like(places), places - 0.5, np.sin(np.pi * places * _ORDERS)])


def _channels(letter, rows, unit, step_s):
    properties = {"unit_string": unit, "wf_increment": step_s}
    for number, row in enumerate(rows.astype(np.float32), 1):
        yield ChannelObject(letter, f"{letter}{number}", row, properties)


GIRDERS = {
    "triggered": RitzGirder(40, 900, 0.35, 0.02, (0, 0), (0.067, 0.28, 0.5), (0.1, 0.2)),
    "damped": RitzGirder(
        38, 3000, 0.5, 0.03, (0.02, 0.1), (0.067, 0.28, 0.5), (0.1, 0.2), own_noise=False
    ),
    "late": RitzGirder(35, 2000, 0.6, 0.012, (0.3, 0.9), (0.05, 0.2, 0.45), (0.07, 0.15)),
    "noisy": RitzGirder(
        55, 400, 0.4, 0.02, (0, 0.2), (0.08, 0.35, 0.6), (0.1, 0.2), noise=0.5, own_noise=False
    ),
}
"""``spectral`` was designed with the first two in view, and without the others."""
