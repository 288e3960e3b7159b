"""A three-span concrete road bridge, skew on its bearings, under traffic and weather."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from edge_agent.signals import Channel, Floats, Layout, thermometers
from edge_agent.simulation.beam import Beam, Modes
from edge_agent.simulation.structure import Grade
from edge_agent.simulation.traffic import add_traffic
from edge_agent.simulation.triaxial import Triaxial, add_spells
from edge_agent.simulation.weather import Weather

_BEAM = Beam(length_m=62.0, elements=31, mass_kg_m=11_000.0, polar_inertia_kg_m=62_000.0)
_CENTRES_M = np.arange(1.0, 62.0, 2.0)
_SUPPORTS_M = (0.0, 16.0, 46.0, 62.0)
_SENSORS_M = ((7.0, 3.5), (24.0, -3.5), (31.0, 3.5), (39.0, 3.5), (54.0, -3.5))
_MODES = 10
_WANDER = 0.001


@dataclass(frozen=True)
class _Damage:
    grade: Grade
    span_loss: float = 0.0
    """Of the stiffness in 6 m of the main span."""
    settlement_mm: float = 0.0
    """Of the second pier, which cracks the deck beside it and loosens its footing."""


_STATES = {
    "healthy": _Damage(Grade()),
    "stiffness-3": _Damage(Grade("warning", "main span"), span_loss=0.03),
    "stiffness-10": _Damage(Grade("major", "main span"), span_loss=0.10),
    "stiffness-25": _Damage(Grade("critical", "main span"), span_loss=0.25),
    "settlement-20": _Damage(Grade("warning", "pier 2"), settlement_mm=20),
    "settlement-40": _Damage(Grade("major", "pier 2"), settlement_mm=40),
    "settlement-80": _Damage(Grade("critical", "pier 2"), settlement_mm=80),
}


class Bridge:
    """``seed`` draws the weather and the traffic. Each ``design`` is another bridge of the kind."""

    name = "bridge"
    triaxial: Triaxial | None = None
    noise_g = 8e-6
    step_s = 60.0
    ring_s = 40.0

    def __init__(self, seed: int = 0, *, design: int = 0, sample_rate_hz: float = 100.0) -> None:
        self.layout = Layout(
            tuple(Channel(f"A{number}", full_scale=0.5) for number in range(1, 6)),
            sample_rate_hz,
            thermometers("deck", "air"),
        )
        self.states = {label: damage.grade for label, damage in _STATES.items()}
        self.sensors = _BEAM.at(*np.transpose(_SENSORS_M))
        self.weather = Weather(seed)
        self._seed, self._design = seed, design
        along_m = np.linspace(0, _BEAM.length_m, 250)
        self._lanes = np.stack([_BEAM.at(along_m, 1.8), _BEAM.at(along_m[::-1], -1.8)])

    def climate(self, time_s: float) -> Floats:
        return self.weather.temperatures_c(time_s)

    def held_at(self, temperature_c: float) -> Floats:
        return np.full(3, float(temperature_c))

    def modes(self, state: str, temperature_c: float) -> Modes:
        return _solve(self._design, state, round(temperature_c * 20) / 20)

    def wander(self, time_s: float) -> float:
        return float(1 + _WANDER * self.weather.moisture(time_s))

    def frequencies_hz(self, times_s: ArrayLike, state: str = "healthy") -> Floats:
        """(times, modes): the true frequencies in the weather, quickly enough for years of them."""
        core_c = self.weather.temperatures_c(times_s)[..., 0]
        grid_c = np.arange(np.floor(core_c.min()), core_c.max() + 0.5, 0.5)
        table = np.transpose([self.modes(state, each).frequencies_hz for each in grid_c])
        wander = 1 + _WANDER * self.weather.moisture(times_s)
        return np.stack([np.interp(core_c, grid_c, mode) * wander for mode in table], axis=-1)

    def damping(self, modes: Modes) -> Floats:
        return 0.008 + 5e-4 * modes.frequencies_hz

    def load(
        self, forces: Floats, n: int, modes: Modes, time_s: float, rng: np.random.Generator
    ) -> None:
        lanes, rate_hz = self._lanes @ modes.vectors, self.layout.sample_rate_hz
        add_traffic(forces, n, lanes, _BEAM.length_m, rate_hz, time_s, self._seed, rng)


class TriaxialBridge(Bridge):
    """The same bridge as DC-coupled triaxial sensors see it, with the habits of measured ones."""

    name = "triaxial-bridge"
    triaxial: Triaxial

    def __init__(self, seed: int = 0, *, design: int = 0, sample_rate_hz: float = 100.0) -> None:
        super().__init__(seed, design=design, sample_rate_hz=sample_rate_hz)
        self.triaxial = Triaxial(
            _BEAM, (_SENSORS_M[0], *_SENSORS_M[1::2]), self.noise_g, 2**-22, seed
        )
        self.layout = replace(self.layout, channels=self.triaxial.channels)
        self.sensors = self.triaxial.sensors
        # A wheel pushes the deck sideways with a little of its force.
        along_m, push = np.linspace(0, _BEAM.length_m, 250), np.array([0.002, 0.01, 1])
        lanes = self.triaxial.motions(along_m, 1.8), self.triaxial.motions(along_m[::-1], -1.8)
        self._lanes = push @ np.stack(lanes)

    def modes(self, state: str, temperature_c: float) -> Modes:
        return self.triaxial.with_horizontal(super().modes(state, temperature_c), (1.27, 3.2, 1.7))

    def load(
        self, forces: Floats, n: int, modes: Modes, time_s: float, rng: np.random.Generator
    ) -> None:
        lanes, rate_hz = self._lanes @ modes.vectors, self.layout.sample_rate_hz
        add_traffic(
            forces, n, lanes, _BEAM.length_m, rate_hz, time_s, self._seed, rng, weighty=True
        )
        add_spells(forces, n, 0.06 * rate_hz**0.5, time_s, self._seed, rng)


# Each holds 8 kB, and a service that simulates would grow for days while a larger cache filled.
@lru_cache(maxsize=16)
def _solve(design: int, state: str, core_c: float) -> Modes:
    damage = _STATES[state]
    deck, twist, footing = np.random.default_rng(design).uniform(0.7, 1.4, 3) if design else [1] * 3
    concrete = 1 - 2e-3 * (core_c - 10)
    # Asphalt carries load once it freezes; the Z24 bridge stiffened in this way.
    frozen = 0.25 * -np.expm1(min(core_c, 0) / 8)
    cracking = 0.003 * damage.settlement_mm * np.exp(-(((_CENTRES_M - 43) / 5) ** 2))
    sound = (1 - cracking) * (1 - damage.span_loss * (np.abs(_CENTRES_M - 29) < 3))
    rubber = footing * np.exp(-4e-3 * (core_c - 10))
    pads_n_m = rubber * np.array([1.6e9, 2.6e9, 2.3e9 * (1 - 0.002 * damage.settlement_mm), 1.3e9])
    bearings = [
        # The piers are skew, which couples bending with torsion.
        (along_m + (side if 0 < along_m < _BEAM.length_m else 0), 1.9 * side, pad_n_m)
        for along_m, pad_n_m in zip(_SUPPORTS_M, pads_n_m, strict=True)
        for side in (-1, 1)
    ]
    return _BEAM.modes(
        _MODES,
        2.3e10 * deck * (concrete * sound + frozen),
        2.9e10 * deck * twist * (concrete * np.sqrt(sound) + 0.6 * frozen),
        bearings,
    )
