"""A light steel footbridge that joggers bring into resonance, with triaxial MEMS sensors."""

from functools import lru_cache

import numpy as np

from edge_agent.signals import Floats, Layout, thermometers
from edge_agent.simulation.beam import Beam, Modes
from edge_agent.simulation.structure import Grade
from edge_agent.simulation.triaxial import Triaxial, add_spells
from edge_agent.simulation.weather import DAY_S, Weather

_BEAM = Beam(length_m=36.0, elements=18, mass_kg_m=1500.0, polar_inertia_kg_m=2200.0)
_LOSSES = {"healthy": 0.0, "stiffness-10": 0.1, "stiffness-25": 0.25}
"""Of the stiffness in 6 m near midspan."""
# Parties an hour, by the hour of the day in UTC.
_HOURS = (0, 4, 6, 8, 10, 16, 18, 21, 24)
_FLOW = (3, 1, 20, 150, 60, 90, 160, 30, 3)
_JOGGING_SHARE = 0.08


class Footbridge:
    """``seed`` draws the weather, the people and how the sensors sit."""

    name = "footbridge"
    noise_g = 1.2e-4
    step_s = 60.0
    ring_s = 100.0

    def __init__(self, seed: int = 0, *, sample_rate_hz: float = 100.0) -> None:
        places_m = ((8.0, 1.4), (17.0, -1.4), (26.0, 1.4))
        self.triaxial = Triaxial(_BEAM, places_m, self.noise_g, 2**-14, seed)
        self.layout = Layout(self.triaxial.channels, sample_rate_hz, thermometers("deck", "air"))
        self.states = {
            label: Grade("major" if loss < 0.2 else "critical", "midspan") if loss else Grade()
            for label, loss in _LOSSES.items()
        }
        self.sensors = self.triaxial.sensors
        self.weather = Weather(seed)
        self._seed = seed
        along_m = np.linspace(0, _BEAM.length_m - 0.01, 400)
        self._paths = np.stack([self.triaxial.motions(along_m, side) for side in (-0.8, 0.1, 0.7)])

    def climate(self, time_s: float) -> Floats:
        # Steel has no core that lags its surface.
        return self.weather.temperatures_c(time_s)[[1, 1, 2]]

    def held_at(self, temperature_c: float) -> Floats:
        return np.full(3, float(temperature_c))

    def modes(self, state: str, temperature_c: float) -> Modes:
        vertical = _solve(state, round(temperature_c * 4) / 4)
        return self.triaxial.with_horizontal(vertical, (0.7, 2.5, 3.1))

    def wander(self, time_s: float) -> float:
        return float(1 + 0.001 * self.weather.moisture(time_s))

    def damping(self, modes: Modes) -> Floats:
        return 0.006 + 4e-4 * modes.frequencies_hz

    def load(
        self, forces: Floats, n: int, modes: Modes, time_s: float, rng: np.random.Generator
    ) -> None:
        rate_hz = self.layout.sample_rate_hz
        wind = np.random.default_rng([self._seed, 3, int(time_s // 3600) % 2**32]).lognormal(0, 0.7)
        forces[:, :n] += 4e-3 * rate_hz**0.5 * wind * rng.standard_normal((len(forces), n))
        add_spells(forces, n, 0.06 * rate_hz**0.5, time_s, self._seed, rng)
        flow = np.interp(time_s % DAY_S / 3600, _HOURS, _FLOW)
        for _ in range(rng.poisson(flow * n / rate_hz / 3600)):
            jogging, start = rng.random() < _JOGGING_SHARE, rng.integers(n)
            pace_hz = rng.normal(2.75, 0.2) if jogging else rng.normal(1.85, 0.15)
            speed_m_s = max(1.0, pace_hz * (1.1 if jogging else 0.75))
            count, way = int(_BEAM.length_m / speed_m_s * rate_hz), rng.choice((-1, 1))
            for _ in range(rng.choice((1, 2, 3), p=(0.75, 0.2, 0.05))):
                path = self._paths[rng.integers(len(self._paths)), ::way] @ modes.vectors
                footfalls = _footfalls(count, rate_hz, pace_hz * rng.normal(1, 0.02), jogging, rng)
                under = path[np.arange(count) * len(path) // count]
                forces[:, start : start + count] += np.einsum("tdm,dt->mt", under, footfalls)


def _footfalls(
    count: int, rate_hz: float, pace_hz: float, jogging: bool, rng: np.random.Generator
) -> Floats:
    """(3, count): one person's force in x, y and z, in N. No two steps are quite alike."""
    seconds = np.arange(count) / rate_hz
    landings_s = np.cumsum(rng.normal(1, 0.025, int(seconds[-1] * pace_hz * 1.2) + 4)) / pace_hz
    steps = np.interp(seconds + landings_s[0], landings_s, np.arange(len(landings_s)))
    phase = steps % 1
    if jogging:
        # A half sine while the foot is down, whose mean is the weight.
        down = np.pi / 1.3 * np.sin(np.pi * np.minimum(phase / 0.65, 1))
    else:
        down = 1 + 0.35 * np.sin(2 * np.pi * phase) + 0.08 * np.sin(4 * np.pi * phase)
    heel = (0.6 if jogging else 0.15) * np.exp(-0.5 * ((phase - 0.08) / 0.03) ** 2)
    weight_n = rng.uniform(500, 950) * rng.normal(1, 0.06, len(landings_s))[steps.astype(int)]
    shares = [0.15 * np.sin(2 * np.pi * phase), 0.05 * np.sin(np.pi * steps), -down - heel]
    return np.asarray(weight_n * np.array(shares))


# Each holds 8 kB, and a service that simulates would grow for days while a larger cache filled.
@lru_cache(maxsize=16)
def _solve(state: str, temperature_c: float) -> Modes:
    damaged = np.abs(np.arange(1.0, _BEAM.length_m, 2.0) - 17) < 3
    sound = (1 - _LOSSES[state] * damaged) * (1 - 6e-4 * (temperature_c - 10))
    bearings = [(end_m, side_m, 3e8) for end_m in (0, _BEAM.length_m) for side_m in (-1.4, 1.4)]
    return _BEAM.modes(7, 8.6e9 * sound, 5.5e8 * np.sqrt(sound), bearings)
