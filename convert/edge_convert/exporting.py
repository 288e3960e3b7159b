"""Wraps a model that was trained elsewhere in a bundle."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import TypeAdapter, ValidationError

from edge_agent.errors import UserError
from edge_agent.features.contract import Features
from edge_agent.features.kinds import FeatureSettings
from edge_agent.features.spectra import FftFeatures, TimeFeatures
from edge_agent.inference.bundle import check_replaceable, save_bundle
from edge_agent.inference.litert import LiteRunner
from edge_convert.dataset import Indices
from edge_convert.evaluation import Evaluation
from edge_convert.examples import Scaling
from edge_convert.options import Options
from edge_convert.recipes.contract import Fitted, Job, Plan, Recipe
from edge_convert.survey import Survey
from edge_convert.training import train

_SCALING_NAMES = ("signal_mean", "signal_spread", "temperature_offset", "temperature_spread")
_CAVEAT = (
    "That holds for the gate and the calibration only: the network came trained, and its scores "
    "flatter it if it learned from these records."
)


@dataclass(frozen=True)
class OwnModel:
    """A user's model, and the input that it was trained on."""

    path: Path
    labels: tuple[str, ...]
    """In the order of its outputs."""
    features: str
    """``time``, ``fft``, or the JSON of any features that a bundle may name."""
    sample_rate_hz: float | None = None
    scaling: Path | None = None


class _Wrapping(Recipe):
    enough_windows = 0

    def __init__(self, own: OwnModel) -> None:
        super().__init__("export")
        self._own = own
        self._scaling = _read_scaling(own.scaling) if own.scaling else Scaling()
        self._model, inputs = _load(own.path)
        self.takes_temperatures = self.needs_temperatures = inputs > 1

    def plan(self, survey: Survey, options: Options) -> Plan:
        if self.takes_temperatures and not survey.temperatures:
            raise UserError("the model has a second input, for temperatures, and the data has none")
        if options.window_s is None:
            raise UserError("give --window, the seconds of signal that the model takes")
        rate_hz = self._own.sample_rate_hz or survey.sample_rate_hz
        n_samples = round(options.window_s * rate_hz)
        features = _features(self._own.features, rate_hz, n_samples, options)
        return Plan(rate_hz, n_samples, features, self._own.labels)

    def fit(self, indices: Indices, job: Job) -> Fitted:
        plan, dataset, scaling = job.plan, job.dataset, self._scaling
        extract = plan.features.extractor(plan.sample_rate_hz, plan.n_samples)
        signal = extract(dataset.samples[dataset.whole(indices)[0]]).shape[1:]
        thermometers = (len(dataset.spec.slow),)
        for name, shape in zip(_SCALING_NAMES, [signal] * 2 + [thermometers] * 2, strict=True):
            if (given := getattr(scaling, name).shape) not in ((), shape):
                raise UserError(f"{self._own.scaling}: {name} has the shape {given}, not {shape}")
        return Fitted(self._model, plan.features, scaling, held_out=indices)


def _read_scaling(path: Path) -> Scaling:
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = {name: stored[name].astype(np.float32) for name in stored}
        for name, array in arrays.items():
            if name not in _SCALING_NAMES or not np.isfinite(array).all():
                raise ValueError(name)
            if name.endswith("spread") and not array.all():
                raise ValueError(name)
    except (ValueError, TypeError, EOFError, BadZipFile) as error:
        raise UserError(
            f"{path}: give an .npz with any of {', '.join(_SCALING_NAMES)}, "
            "all finite and no spread 0"
        ) from error
    return Scaling(**arrays)


def _load(path: Path) -> tuple[Any, int]:
    """The model, and how many inputs it has."""
    if path.suffix.lower() == ".tflite":
        model = path.read_bytes()
        return model, len(LiteRunner(model).inputs)
    if path.suffix.lower() not in (".keras", ".h5") or not path.is_file():
        raise UserError(f"{path}: give a model file that ends in .keras, .h5 or .tflite")
    from edge_convert.backend import hushed, keras

    try:
        with hushed():
            network = keras.saving.load_model(path, compile=False, safe_mode=True)
        model = keras.Model(network.inputs, network.outputs[0])
    except (ValueError, TypeError, OSError, KeyError, AttributeError) as error:
        reason = str(error).split(". ")[0][:200]
        raise UserError(f"{path}: Keras cannot load it ({reason}); save it with Keras 3") from error
    if any(None in each.shape[1:] for each in model.inputs):
        raise UserError(f"{path}: its input has no fixed length; build it for one window's samples")
    if looping := next(_looping_layers(model), None):
        # TensorFlow's converter crashes on the loop, and takes the process with it.
        raise UserError(
            f"{path}: the recurrent layer {looping!r} cannot be converted to int8; "
            "build it with unroll=True, or use convolutions"
        )
    return model, len(model.inputs)


def _looping_layers(layer: Any) -> Iterator[str]:
    if getattr(layer, "unroll", None) is False:
        yield layer.name
    # Models hold layers, and so do wrappers such as ``Bidirectional``.
    wrapped = (getattr(layer, name, None) for name in ("layer", "forward_layer"))
    for inner in (*getattr(layer, "layers", ()), *filter(None, wrapped)):
        yield from _looping_layers(inner)


def _features(text: str, rate_hz: float, n_samples: int, options: Options) -> Features:
    try:
        if text.lower() == "time":
            return TimeFeatures()
        if text.lower() == "fft":
            return FftFeatures(band_hz=options.band_hz or (0, rate_hz / 2), n_fft=n_samples)
        features: Features = TypeAdapter(FeatureSettings).validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        why = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
        raise UserError(f"--features: give time, fft or a bundle's JSON ({why})") from error
    return features


def export(own: OwnModel, manifest: Path, options: Options, out: Path) -> Evaluation:
    """Convert to int8 where needed, fit the gate, score, and write the bundle."""
    check_replaceable(out)
    trained = train(manifest, options, recipe=_Wrapping(own))
    first, *rest = trained.evaluation.notes
    evaluation = trained.evaluation.model_copy(update={"notes": [first, _CAVEAT, *rest]})
    about = trained.bundle.description.model_copy(
        update={"evaluation": evaluation.model_dump(mode="json")}
    )
    save_bundle(replace(trained.bundle, description=about), out)
    return evaluation
