"""Finds a backbone's starting weights and loads them. None is ever left random unasked."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.errors import UserError, needs_extra
from edge_convert.backend import keras
from edge_convert.recipes.images.backbones import Backbone

with needs_extra("train", "training"):
    import huggingface_hub
    import safetensors.numpy

_FILE = "model.safetensors"


def find_weights(backbone: Backbone, choice: str | None) -> Path | None:
    """The file that ``--weights`` means, downloaded if need be; None for ``random``."""
    word = (choice or "imagenet").strip().lower()
    if word == "random":
        return None
    if word == "imagenet":
        return _download(backbone)
    path = Path(choice or "").expanduser()
    if not path.is_file():
        raise UserError(f"--weights takes imagenet, random or a file, and there is no file {path}")
    return path


def _download(backbone: Backbone) -> Path:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(huggingface_hub.hf_hub_download(backbone.repository, _FILE))
    # The hub's client lets through the errors of several network libraries.
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:160]
        raise UserError(
            f"the ImageNet weights of {backbone.title} could not be downloaded ({cause}); add "
            f"--weights random to train from scratch, or --weights FILE with a copy of {_FILE} "
            f"from {backbone.repository} on Hugging Face"
        ) from error


def load_weights(network: Any, backbone: Backbone, path: Path) -> None:
    """Set every weight of ``network``, which ``backbone`` built."""
    try:
        if path.suffix.lower() == ".h5" and backbone.as_in_keras:
            network.load_weights(path)
        else:
            _load_published(network, backbone, safetensors.numpy.load_file(path))
    except (KeyError, ValueError, TypeError, OSError, safetensors.SafetensorError) as error:
        other = ", or Keras's .h5 file without the top" if backbone.as_in_keras else ""
        raise UserError(
            f"{path} does not hold the weights of {backbone.title}; "
            f"give --weights the {_FILE} of {backbone.repository}{other}"
        ) from error


def _load_published(network: Any, backbone: Backbone, tensors: dict[str, Any]) -> None:
    for layer in network.layers:
        if not layer.weights:
            continue
        name = backbone.published_name(layer.name)
        if isinstance(layer, keras.layers.BatchNormalization):
            parts = ("weight", "bias", "running_mean", "running_var")
            values = [tensors[f"{name}.{part}"] for part in parts]
        else:
            depthwise = isinstance(layer, keras.layers.DepthwiseConv2D)
            values = [tensors[f"{name}.weight"].transpose(2, 3, *((0, 1) if depthwise else (1, 0)))]
            if layer.use_bias:
                values.append(np.zeros(layer.filters))
        layer.set_weights(values)
