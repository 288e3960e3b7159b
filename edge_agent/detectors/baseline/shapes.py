"""Mode shapes: what they usually are, whether they have changed, and miswired sensors.

Shapes are real and of length 1, with 0 at a channel that has no value.
"""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from edge_agent.features.dlm.stored import Array, Stored
from edge_agent.features.modes import Complexes
from edge_agent.signals import Floats, Mask

_EDGES_C = np.array([-6, 0, 6, 12, 18, 24, 30])
"""Shapes are learned apart for each band of temperature, and for none."""
_FEWEST, _MOST = 12, 300
"""The windows after which a band is judged, and after which it learns no more."""
_RECENT = 12
_LEAST_SCATTER = 0.015
_DEVIATIONS = 3.5
"""Of one window's scatter and not of a mean's error, since shapes too wander for days."""
_VOTES = 3


def real_shapes(shapes: Complexes) -> Floats:
    turned: Floats = (shapes * np.exp(-0.5j * np.angle((shapes**2).sum(axis=1)))[:, None]).real
    return turned


def _unit(shapes: Floats) -> Floats:
    unit: Floats = shapes / (np.sqrt((shapes**2).sum(axis=-1, keepdims=True)) + 1e-12)
    return unit


def _shared(shapes: Floats, usual: Floats) -> Mask:
    return np.asarray(shapes.any(axis=0) & usual.any(axis=0))


def _rewiring(shapes: Floats, usual: Floats) -> list[tuple[int, int]]:
    """The inversions (a channel twice), or up to three of those and swaps, that make shapes fit."""
    shared = _shared(shapes, usual)
    shapes, usual = _unit(shapes * shared), _unit(usual * shared)
    before, moves = 1 - ((shapes * usual).sum(axis=1) ** 2).mean(), []
    if before < 0.02:
        return []
    enough = 1 - min(before / 5, 0.05)
    products = shapes * usual
    signs = np.sign(np.linalg.eigh(products.T @ products)[1][:, -1]) * shared
    if ((products @ signs) ** 2).mean() > enough:
        return [
            (each, each)
            for each in np.flatnonzero(signs * (signs.sum() or -signs[shared][0]) < 0).tolist()
        ]
    for _ in range(3):
        # What each move adds to each mode's product with its usual shape.
        added = (shapes[:, None] - shapes[..., None]) * (usual[..., None] - usual[:, None])
        np.einsum("mii->mi", added)[:] = -2 * shapes * usual
        fits = (((shapes * usual).sum(axis=1)[:, None, None] + added) ** 2).mean(axis=0)
        first, second = divmod(int((fits * shared * shared[:, None]).argmax()), len(shared))
        shapes[:, [first, second]] = shapes[:, [second, first]] * (-1 if first == second else 1)
        moves.append((min(first, second), max(first, second)))
        if fits[first, second] > enough:
            return sorted(moves)
    return []


def _beyond_gains(shapes: Floats, usual: Floats, weights: Floats) -> Floats:
    """The differences that neither a gain for each sensor nor a scale for each mode explains."""
    fitted = usual
    for axis in (0, 1) * 15:
        products, powers = (
            (weights * fitted * each).sum(axis, keepdims=True) for each in (shapes, fitted)
        )
        fitted = fitted * (products + 1e-9) / (powers + 1e-9)
    return (shapes - fitted) / np.maximum(np.abs(fitted) / (np.abs(usual) + 1e-9), 1)


class Shapes(Stored):
    moments: Array
    """(3, bands, modes, channels) Counts, means and variances."""
    recent: Array
    """(windows, modes, channels) The newest first."""
    recent_s: Array
    """How long ago each of those was."""
    places: list[int]
    """Which channel now measures at each channel's learned place."""
    signs: list[int]
    suspected: list[tuple[int, int]] = Field(default_factory=list)
    votes: int = 0
    odd_windows: int = 0
    odd_s: float = 0.0
    odd_modes: list[int] = Field(default_factory=list)
    odd_channel: int = 0

    @model_validator(mode="after")
    def _has_each_channel_once(self) -> Self:
        if sorted(self.places) != list(range(len(self.signs))):
            raise ValueError("expected a place and a sign for each channel")
        if self.odd_windows and not self.places:
            raise ValueError("expected no odd shapes, as there is no channel")
        return self

    @classmethod
    def blank(cls, modes: int, channels: int) -> Self:
        return cls(
            moments=np.zeros((3, len(_EDGES_C) + 2, modes, channels)),
            recent=np.zeros((_RECENT, modes, channels)),
            recent_s=np.zeros(_RECENT),
            places=list(range(channels)),
            signs=[1] * channels,
        )

    def widen(self, channels: int) -> None:
        """Make room for sensors that were added."""
        added = [(0, channels - len(self.places))]
        self.moments = np.pad(self.moments, [(0, 0)] * 3 + added)
        self.recent = np.pad(self.recent, [(0, 0)] * 2 + added)
        self.signs += [1] * added[0][1]
        self.places += range(len(self.places), channels)

    def relearn(self) -> None:
        """Learn the shapes afresh, keeping just enough of them to tell the modes apart."""
        recent = self.since(np.inf)
        usual = np.where(recent.any(axis=1, keepdims=True), recent, self.usual())
        self.moments *= 0
        self.at(None)[:2] = _VOTES * (usual != 0), usual
        self.forget_recent()

    def forget_recent(self) -> None:
        self.recent *= 0
        self.odd_windows = self.votes = 0

    @property
    def changed(self) -> bool:
        # For as long as ``recent`` holds both sides of it, a change of gain can look like one.
        return self.odd_windows > _RECENT

    def usual(self) -> Floats:
        """(modes, channels) Over all temperatures."""
        counts, means, _ = self.moments
        usual: Floats = (counts * means).sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        return usual

    def at(self, temperature_c: float | None) -> Floats:
        """(3, modes, channels) The moments of one band."""
        return self.moments[
            :, -1 if temperature_c is None else np.searchsorted(_EDGES_C, temperature_c)
        ]

    def expected(self, temperature_c: float | None) -> Floats:
        counts, means, _ = self.at(temperature_c)
        return np.where((counts >= _FEWEST).any(axis=1, keepdims=True), means, self.usual())

    def since(self, ago_s: float) -> Floats:
        """(modes, channels) The mean of the recent shapes that are no older than that."""
        shapes = self.recent[self.recent_s <= ago_s]
        means: Floats = shapes.sum(axis=0) / np.maximum((shapes != 0).sum(axis=0), 1)
        return means

    def rewired(self, shapes: Complexes) -> Floats:
        return real_shapes(shapes)[:, self.places] * self.signs

    def agreement(self, shapes: Floats) -> Floats:
        """(modes, columns) The modal assurance criterion, 1 where it cannot be told."""
        usual = self.usual()
        shared = _shared(shapes, usual)
        likeness = (_unit(usual * shared) @ _unit(shapes * shared).T) ** 2
        return np.where((usual * shared).any(axis=1, keepdims=True), likeness, 1)

    def add(
        self,
        shapes: Floats,
        distinct: Mask,
        temperature_c: float | None,
        passed_s: float,
        learns: bool,
    ) -> list[int]:
        """Take in each mode's shape. Returns the channels whose wiring is found to have changed.

        Only ``distinct`` modes are evidence, because the shapes of close modes mix freely.
        """
        usual, counts = self.usual(), self.moments[0].sum(axis=0)
        telling: Mask = distinct & shapes.any(axis=1) & (counts.max(axis=1) >= _VOTES)
        if telling.sum() >= 2:
            moves = _rewiring(shapes[telling], usual[telling])
            self.votes, self.suspected = (
                (self.votes * (moves == self.suspected) + 1) * bool(moves),
                moves,
            )
        if self.votes >= _VOTES:
            return self._rewire()
        if self.votes:
            return []
        shared = (shapes != 0) & (usual != 0)
        lengths = [np.linalg.norm(each * shared, axis=1, keepdims=True) for each in (usual, shapes)]
        scales = (
            np.sign((shapes * usual).sum(axis=1, keepdims=True)) * lengths[0] / (lengths[1] + 1e-12)
        )
        shapes = np.where(scales != 0, shapes * scales, _unit(shapes))
        self.recent = np.concatenate([[shapes], self.recent[:-1]])
        self.recent_s = np.append(0, self.recent_s[:-1] + passed_s)
        counts, means, variances = band = self.at(temperature_c)
        self._judge(band, distinct, passed_s)
        if learns and not self.odd_windows:
            taken = (shapes != 0) & (counts < _MOST)
            counts += taken
            # The first windows of a change must not widen the scatter that would show it.
            reach = np.where(counts > _FEWEST, 2.5 * np.sqrt(variances + _LEAST_SCATTER**2), 2)
            offsets, shares = (shapes - means).clip(-reach, reach), taken / np.maximum(counts, 1)
            means += shares * offsets
            variances += shares * ((1 - shares) * offsets**2 - variances)
        return []

    def _rewire(self) -> list[int]:
        for first, second in self.suspected:
            for each in (self.places, self.signs):
                each[first], each[second] = each[second], each[first]
            self.signs[first] *= -1 if first == second else 1
        moved, self.suspected, self.votes = self.suspected, [], 0
        return [channel for move in moved for channel in move]

    def _judge(self, band: Floats, distinct: Mask, passed_s: float) -> None:
        counts, means, variances = band
        present = (self.recent != 0).sum(axis=0)
        known = distinct[:, None] & (counts >= _FEWEST) & (present >= _RECENT / 2)
        ordered = np.sort(np.where(self.recent != 0, self.recent, np.inf), axis=0)
        medians = np.where(known, np.take_along_axis(ordered, present[None] // 2, 0)[0], 0)
        weights = known / (variances + _LEAST_SCATTER**2)
        limits = _DEVIATIONS**2 + known.sum(axis=1)
        squares = weights * (medians - means) ** 2
        if (squares.sum(axis=1) > limits).sum() >= 2:
            squares = weights * _beyond_gains(medians, means, weights) ** 2
        odd = np.flatnonzero(squares.sum(axis=1) > limits).tolist()
        if len(odd) >= 2:
            self.odd_s = self.odd_s + passed_s if self.odd_windows else self.recent_s[_RECENT // 2]
            self.odd_windows += 1
            self.odd_modes, self.odd_channel = odd, int(squares.sum(axis=0).argmax())
        else:
            self.odd_windows = 0
