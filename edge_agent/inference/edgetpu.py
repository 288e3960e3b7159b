"""Runs a bundle's model where the settings ask: on the CPU, or on a Coral while that works."""

import threading
import time
from collections.abc import Mapping
from typing import Any

from edge_agent.child import ChildError
from edge_agent.errors import UserError
from edge_agent.inference.bundle import Bundle
from edge_agent.inference.edgetpu_process import EdgeTpuProcess
from edge_agent.inference.litert import Int8, LiteRunner
from edge_agent.inference.model import Model
from edge_agent.inference.settings import AcceleratorSettings

_LONGEST_PAUSE_S = 3600.0


def _log() -> Any:
    """Loaded late, since a replay runs on the CPU, logs nothing and should start quickly."""
    import structlog

    return structlog.get_logger()


class AcceleratedRunner:
    """A ``Runner`` that always answers. The Coral is started and restarted in the background."""

    def __init__(self, bundle: Bundle, settings: AcceleratorSettings) -> None:
        self.trouble: str | None = None
        """Why the CPU is standing in for the Edge TPU."""
        self.settled = threading.Event()
        """Set once the first try at the Edge TPU has succeeded or failed."""
        self._bundle, self._settings = bundle, settings
        self._cpu = LiteRunner(bundle.model, settings.runtime)
        self._closed = threading.Event()
        self._latest: EdgeTpuProcess | None = None
        self._proven: EdgeTpuProcess | None = None
        self._keeper: threading.Thread | None = None
        if settings.type == "cpu":
            self.settled.set()
        elif bundle.edgetpu_model is None:
            self._fall_back(f"{bundle.name} has no Edge TPU model; run edge-convert edgetpu on it")
        else:
            self._keeper = threading.Thread(
                target=self._keep_running, args=[bundle.edgetpu_model], name="edgetpu", daemon=True
            )
            self._keeper.start()

    @property
    def accelerator(self) -> str:
        """``edgetpu`` or ``cpu``: where the next window will run."""
        return "edgetpu" if self._proven else "cpu"

    def run(self, inputs: Mapping[str, Int8]) -> Int8:
        if process := self._proven:
            try:
                return process.run(inputs)
            except UserError as error:
                # The keeper cannot say so yet if the process is stuck in the kernel.
                if process is self._proven:
                    self._fall_back(str(error))
        return self._cpu.run(inputs)

    def close(self) -> None:
        self._closed.set()
        if self._latest:
            self._latest.kill()
        if self._keeper:
            self._keeper.join(2)

    def _fall_back(self, cause: str) -> None:
        trouble = f"running on the CPU: {cause}"
        if trouble != self.trouble and not self._closed.is_set():
            self.trouble = trouble
            _log().warning("running on the CPU", cause=cause)
        self._proven = None
        self.settled.set()

    def _keep_running(self, model: bytes) -> None:
        pause_s = self._settings.retry_s
        while not self._closed.is_set():
            began_s = time.monotonic()
            try:
                self._use_one_process(model)
            except ChildError as error:
                self._fall_back(f"the Edge TPU's process {error}")
            if time.monotonic() - began_s > _LONGEST_PAUSE_S:
                pause_s = self._settings.retry_s
            self._closed.wait(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _use_one_process(self, model: bytes) -> None:
        settings = self._settings
        self._latest = process = EdgeTpuProcess(settings.python)
        if self._closed.is_set():
            process.kill()
        try:
            process.load(model, settings.runtime, settings.library, settings.device)
            # This runs the test vectors: a Coral that computes wrongly is worse than none.
            Model(self._bundle, process)
        except UserError as error:
            self._fall_back(str(error))
            process.kill()
            process.wait()
            return
        process.timeout_s = settings.timeout_s
        self._proven, self.trouble = process, None
        self.settled.set()
        _log().info("running on the Edge TPU")
        self._fall_back(process.wait())


def open_runner(bundle: Bundle, settings: AcceleratorSettings) -> AcceleratedRunner:
    """The runner that the settings ask for. Close it when the bundle goes out of use."""
    return AcceleratedRunner(bundle, settings)
