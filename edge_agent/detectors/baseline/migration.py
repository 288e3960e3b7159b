"""Version 1 baselines, which held a curve against temperature and limits around it."""

from typing import Any

import numpy as np

from edge_agent.detectors.baseline.observation import unnamed
from edge_agent.detectors.baseline.shapes import Shapes, real_shapes
from edge_agent.detectors.baseline.tracks import Tracks
from edge_agent.features.dlm.monitor import Monitor
from edge_agent.features.dlm.scatter import PRIORS, SPELL
from edge_agent.features.dlm.weather import MOST_THERMOMETERS

_DOUBT = PRIORS[0, SPELL]
"""Each point of a curve may hold one spell of weather."""


@np.errstate(all="raise", under="ignore")
def upgrade_file(old: dict[str, Any]) -> dict[str, Any]:
    """The fields of a ``Baseline``. How the deck lags its thermometers is learned again."""
    thermal, tracks = old.get("thermal"), old["tracks"]
    levels = 100 * np.log(old["frequencies_hz"])
    offsets_c = np.array(thermal["offsets_c"][:MOST_THERMOMETERS] if thermal else [], float)
    covariance = 1e4 * np.array((thermal or old)["limits"]["covariance"])
    # Its scatter was not split by memory. With no thermometer, most of it is the weather.
    shares = np.array([0.5, 0.3, 0.1, 0.1, 0] if thermal else [0.2, 0.2, 0.3, 0.5, 0])[:, None]
    monitor = Monitor.prior(levels, len(offsets_c), shares * covariance.diagonal())
    monitor.thermometers.usual_c += offsets_c
    if thermal:
        teach_curve(monitor, thermal["curve"])
    else:
        monitor.regression.teach(monitor.thermometers.steady(np.zeros(1))[0], levels, _DOUBT)
        monitor.regression.blind = True
    presence = np.array(tracks["presence"])
    misses = np.maximum(tracks["absence_limits"], 5.5) / -np.log1p(-presence.clip(0.1, 0.95))
    shapes = Shapes.blank(len(levels), len(old["channels"]))
    if tracks.get("shapes"):
        usual = real_shapes(np.array(tracks["shapes"]) @ [1, 1j])
        usual /= np.linalg.norm(usual, axis=1, keepdims=True) + 1e-12
        shapes.at(None)[:2] = 5 * (usual != 0), usual
    return old | {
        "version": 2,
        "temperatures": old["temperatures"][:MOST_THERMOMETERS] or unnamed(len(offsets_c)),
        "tracks": Tracks.blank(
            presence, np.append(misses, tracks["empty_run"]), tracks["clutter"] / 100
        ),
        "shapes": shapes,
        "monitor": monitor,
    }


def teach_curve(monitor: Monitor, curve: dict[str, Any]) -> None:
    low_c, high_c = monitor.thermometers.range_c = tuple(curve["range_c"])
    knots_c = np.linspace(low_c, high_c, 2 + min(int(high_c - low_c), 200))
    frequencies_hz, doubts = (
        np.transpose(
            [np.interp(knots_c, curve["temperatures_c"], mode) for mode in np.transpose(curve[key])]
        )
        for key in ("frequencies_hz", "doubts")
    )
    for regressors, hz, doubt in zip(
        monitor.thermometers.steady(knots_c), frequencies_hz, doubts, strict=True
    ):
        monitor.regression.teach(regressors, 100 * np.log(hz), (100 * doubt) ** 2 + _DOUBT)
