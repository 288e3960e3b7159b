"""Runs an int8 TFLite model on the CPU, or through a delegate."""

import importlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import UserError

Int8 = NDArray[np.int8]
Runtime = Literal["ai-edge-litert", "tflite-runtime"]

_first_load = threading.Lock()


class Runner(Protocol):
    """Runs one model. May be called from several threads at once."""

    def run(self, inputs: Mapping[str, Int8]) -> Int8:
        """Inputs (rows, ...) by tensor name, to outputs (rows, labels)."""


def interpreter_module(runtime: Runtime = "ai-edge-litert") -> ModuleType:
    """The module that has ``Interpreter`` and ``load_delegate``."""
    try:
        return importlib.import_module(f"{runtime.replace('-', '_')}.interpreter")
    except ImportError as error:
        raise UserError(
            f"the interpreter {runtime} cannot be loaded ({error}); run: pip install {runtime}"
        ) from error


@contextmanager
def muted_stderr() -> Iterator[None]:
    """Drop what any thread or C++ library writes to stderr meanwhile."""
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)


class LiteRunner:
    """A ``Runner`` on one interpreter. Calls take turns, so the weights are in memory once."""

    def __init__(
        self, model: bytes, runtime: Runtime = "ai-edge-litert", delegates: Sequence[Any] = ()
    ) -> None:
        try:
            # LiteRT announces XNNPACK once in a process, and has no setting against it.
            with muted_stderr() if _first_load.acquire(blocking=False) else nullcontext():
                self._interpreter = interpreter_module(runtime).Interpreter(
                    model_content=model,
                    num_threads=1,
                    experimental_delegates=list(delegates) or None,
                )
                self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise UserError(
                f"{runtime} cannot load the model ({error}); "
                "update the interpreter, or make the bundle again"
            ) from error
        except (SystemError, ImportError) as error:
            raise UserError(
                f"{runtime} does not work with NumPy {np.__version__}; "
                "install numpy<2, or use ai-edge-litert"
            ) from error
        self.inputs: list[dict[str, Any]] = self._interpreter.get_input_details()
        self.outputs: list[dict[str, Any]] = self._interpreter.get_output_details()
        self._views = {
            each["name"]: self._interpreter.tensor(each["index"]) for each in self.inputs
        }
        self._output = self._interpreter.tensor(self.outputs[0]["index"])
        self._width = int(np.prod(self.outputs[0]["shape"]))
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Int8]) -> Int8:
        feeds = [(self._views[name], rows) for name, rows in inputs.items()]
        outputs = np.empty((len(feeds[0][1]), self._width), np.int8)
        with self._lock:
            for row in range(len(outputs)):
                # The interpreter refuses to run while a view of its memory is alive.
                for view, rows in feeds:
                    view()[0] = rows[row]
                self._interpreter.invoke()
                outputs[row] = self._output()
        return outputs
