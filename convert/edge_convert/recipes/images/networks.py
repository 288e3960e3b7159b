"""A backbone with the paper's head or a pooled one, on a whole picture or on its four tiles."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from edge_convert.backend import keras
from edge_convert.recipes.images.backbones import Backbone

Head = Literal["pooled", "flatten"]


@dataclass(frozen=True)
class ImageNetwork:
    """Keras models that share their layers."""

    backbone: Any
    trunk: Any
    """From colours, 0 to 255, to one vector of features."""
    head: Any
    whole: Any


def tile_shape(shape: tuple[int, ...], *, tiled: bool) -> tuple[int, ...]:
    """What the backbone sees of a picture."""
    return (shape[0] // 2, shape[1] // 2, 3) if tiled else shape


def build_network(
    kind: Backbone, shape: tuple[int, ...], labels: int, *, head: Head, tiled: bool = False
) -> ImageNetwork:
    layers, ops = keras.layers, keras.ops
    rows, columns, _ = tile = tile_shape(shape, tiled=tiled)
    backbone = kind.build(tile)
    picture = keras.Input(shape, name="signal")
    mean, spread = np.array(kind.mean), np.array(kind.spread)
    flow = layers.Rescaling((1 / (255 * spread)).tolist(), (-mean / spread).tolist())(picture)
    if tiled:
        # As one batch: in four calls, batch normalisation would learn on statistics that differ
        # from tile to tile, and then be used with one set for all.
        corners = [(top, left) for top in (0, rows) for left in (0, columns)]
        tiles = [flow[:, top : top + rows, left : left + columns] for top, left in corners]
        flow = ops.concatenate(tiles, axis=0)
    flow = backbone(flow)
    if head == "pooled":
        # Over time only. A convolution is blind to where it is, and the row is the frequency.
        flow = layers.AveragePooling2D((1, flow.shape[2]))(flow)
    flow = layers.Flatten()(flow)
    if tiled:
        flow = ops.concatenate(ops.split(flow, 4, axis=0), axis=1)

    stack = [keras.Input(flow.shape[1:])]
    for width in (64, 32):
        activation = layers.ReLU() if head == "pooled" else layers.LeakyReLU()
        stack += [layers.Dense(width), activation, layers.Dropout(0.3)]
    top = keras.Sequential([*stack, layers.Dense(labels, activation="softmax")])
    whole = keras.Model({"signal": picture}, top(flow))
    return ImageNetwork(backbone, keras.Model({"signal": picture}, flow), top, whole)
