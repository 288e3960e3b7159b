"""Turns a Keras model into a full-int8 TFLite one, and describes such a model's tensors."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from edge_agent.errors import UserError
from edge_agent.inference.description import Network, Tensor
from edge_agent.inference.litert import LiteRunner
from edge_agent.signals import Floats, Samples
from edge_convert.dataset import Indices
from edge_convert.examples import Examples


def _feed(inputs: list[Any], batch: dict[str, Samples]) -> dict[str, Samples]:
    """The batch under a Keras model's own input names and in its shapes."""
    by_size = sorted(inputs, key=lambda tensor: -math.prod(tensor.shape[1:]))
    _check_inputs([tensor.shape[1:] for tensor in by_size], batch)
    return {
        tensor.name: values.reshape(-1, *tensor.shape[1:])
        for tensor, values in zip(by_size, batch.values(), strict=False)
    }


def _check_inputs(shapes: list[tuple[int, ...]], batch: dict[str, Samples]) -> None:
    offered = [values.shape[1:] for values in batch.values()]
    if list(map(math.prod, shapes)) != list(map(math.prod, offered))[: len(shapes)]:
        raise UserError(
            f"the model takes {' and '.join(map(str, shapes))} but the features and temperatures "
            f"are {' and '.join(map(str, offered))}; change the window, band or temperatures"
        )


def _call(model: Any, by_name: dict[str, Any]) -> Any:
    if isinstance(model.input, dict):
        return model({key: by_name[each.name] for key, each in model.input.items()}, training=False)
    values = [by_name[each.name] for each in model.inputs]
    return model(values if isinstance(model.input, list | tuple) else values[0], training=False)


def predict(model: Any, examples: Examples) -> Floats:
    """A Keras model's probabilities for every example."""
    step = max(1, min(256, 1_000_000 // math.prod(examples.shape)))
    return np.concatenate(
        [
            _call(model, _feed(model.inputs, examples.batch(slice(start, start + step))))
            for start in range(0, len(examples), step)
        ],
        dtype=np.float64,
    )


def to_int8(model: Any, examples: Examples, which: Indices) -> bytes:
    """Convert for a batch of one, with the ranges that these examples reach."""
    from edge_convert.backend import hushed, tf

    def fed(index: int) -> dict[str, Samples]:
        return _feed(model.inputs, examples.batch(slice(index, index + 1)))

    def representative() -> Iterator[list[Samples]]:
        return (list(fed(index).values()) for index in which)

    first = fed(which[0])
    inputs = [
        tf.TensorSpec(values.shape, name=role)
        for values, role in zip(first.values(), ("signal", "temperatures"), strict=False)
    ]
    # One traced call converts twice as fast as a Keras model, which is first saved and loaded.
    call = tf.function(
        lambda *values: _call(model, dict(zip(first, values, strict=True))), autograph=False
    )
    with hushed():
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [call.get_concrete_function(*inputs)]
        )
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = representative
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
        # Dense weights with a scale for each channel give wrong results on some accelerators.
        converter._experimental_disable_per_channel_quantization_for_dense_layers = True
        try:
            return bytes(converter.convert())
        except Exception as error:
            # TensorFlow has several errors for an operation that has no int8 form.
            reason = " ".join(str(error).split())[-200:]
            raise UserError(f"the model cannot be converted to int8 ({reason})") from error


def describe(runner: LiteRunner, examples: Examples, labels: int) -> Network:
    """The tensors of a model, which must fit these examples."""
    tensors = [*runner.inputs, *runner.outputs]
    if len(runner.outputs) != 1 or any(each["dtype"] != np.int8 for each in tensors):
        raise UserError("the model must have int8 inputs and one int8 output; convert it so")
    *inputs, output = (
        Tensor(
            name=each["name"],
            shape=tuple(map(int, each["shape"][1:])),
            scale=each["quantization"][0],
            zero_point=each["quantization"][1],
        )
        for each in tensors
    )
    inputs.sort(key=lambda tensor: -math.prod(tensor.shape))
    _check_inputs([tensor.shape for tensor in inputs], examples.batch(slice(1)))
    if output.shape != (labels,):
        raise UserError(
            f"the model gives {output.shape} values and there are {labels} labels; make them agree"
        )
    return Network(signal=inputs[0], temperatures=(*inputs, None)[1], output=output)
