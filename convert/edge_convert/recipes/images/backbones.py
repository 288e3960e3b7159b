"""The three backbones, and how their publishers name their weights."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from edge_convert.backend import keras

_Colours = tuple[float, float, float]


@dataclass(frozen=True)
class Backbone:
    title: str
    build: Callable[[tuple[int, ...]], Any]
    """A Keras model with random weights, from a picture's shape to a feature map."""
    repository: str
    """Where its ImageNet weights are on the Hugging Face Hub."""
    published_name: Callable[[str], str]
    """A layer's name in that repository's file."""
    mean: _Colours = (0.485, 0.456, 0.406)
    spread: _Colours = (0.229, 0.224, 0.225)
    """Those weights expect (colour / 255 - mean) / spread."""
    as_in_keras: bool = True
    """Whether the weights of ``keras.applications`` fit it too."""


def _mobilenet(shape: tuple[int, ...]) -> Any:
    return keras.applications.MobileNet(shape, include_top=False, weights=None)


def _mobilenet_name(layer: str) -> str:
    part = "normalization" if layer.endswith("_bn") else "convolution"
    if found := re.match(r"conv_(dw|pw)_(\d+)", layer):
        return f"mobilenet_v1.layer.{2 * int(found[2]) - 2 + (found[1] == 'pw')}.{part}"
    return f"mobilenet_v1.conv_stem.{part}"


def _densenet(shape: tuple[int, ...]) -> Any:
    return keras.applications.DenseNet121(input_shape=shape, include_top=False, weights=None)


def _densenet_name(layer: str) -> str:
    part = "norm" if layer.endswith("bn") else "conv"
    if found := re.match(r"conv(\d)_block(\d+)_(\d)", layer):
        block, number = int(found[1]) - 1, int(found[3]) + (part == "norm")
        return f"features.denseblock{block}.denselayer{found[2]}.{part}{number}"
    if found := re.match(r"pool(\d)", layer):
        return f"features.transition{int(found[1]) - 1}.{part}"
    return "features.norm5" if layer == "bn" else f"features.{part}0"


def _resnet(shape: tuple[int, ...]) -> Any:
    """ResNet50 as its weights were trained: it strides on the 3x3, where Keras's does on the 1x1.

    The convolutions keep Keras's biases, which the paper's parameter count includes.
    """
    layers = keras.layers

    def unit(flow: Any, filters: int, size: int, stride: int, conv: str, norm: str) -> Any:
        padding = "same"
        if size > 1 and stride > 1:
            # "same" would put the whole padding on one side of an even picture.
            flow, padding = layers.ZeroPadding2D(size // 2)(flow), "valid"
        flow = layers.Conv2D(filters, size, stride, padding, name=conv)(flow)
        return layers.BatchNormalization(epsilon=1e-5, name=norm)(flow)

    picture = keras.Input(shape)
    flow = layers.ReLU()(unit(picture, 64, 7, 2, "conv1", "bn1"))
    flow = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(flow))
    for stage, (width, blocks) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)], 1):
        for block in range(blocks):
            at, stride = f"layer{stage}_{block}_", 2 if stage > 1 and not block else 1
            main = layers.ReLU()(unit(flow, width, 1, 1, at + "conv1", at + "bn1"))
            main = layers.ReLU()(unit(main, width, 3, stride, at + "conv2", at + "bn2"))
            main = unit(main, 4 * width, 1, 1, at + "conv3", at + "bn3")
            if not block:
                flow = unit(flow, 4 * width, 1, stride, at + "downsample_0", at + "downsample_1")
            flow = layers.ReLU()(layers.Add()([flow, main]))
    return keras.Model(picture, flow, name="resnet50")


BACKBONES = {
    "mobilenet": Backbone(
        "MobileNet v1",
        _mobilenet,
        "google/mobilenet_v1_1.0_224",
        _mobilenet_name,
        mean=(0.5, 0.5, 0.5),
        spread=(0.5, 0.5, 0.5),
    ),
    "resnet50": Backbone(
        "ResNet50",
        _resnet,
        "timm/resnet50.a1_in1k",
        lambda layer: layer.replace("_", "."),
        as_in_keras=False,
    ),
    "densenet121": Backbone("DenseNet121", _densenet, "timm/densenet121.tv_in1k", _densenet_name),
}
