"""An Edge TPU in a process of its own: libedgetpu aborts its process when it loses USB.

Both ends of the conversation are here. The child is this module, run as a program.
"""

import ctypes
import io
import json
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from edge_agent.errors import UserError
from edge_agent.inference.litert import Int8, LiteRunner, Runtime, interpreter_module

START_TIMEOUT_S = 60.0
"""For starting Python, loading the Coral's firmware and sending it the model."""


class EdgeTpuProcess:
    """A ``Runner`` whose every failure is a ``UserError``, after which the process is gone."""

    def __init__(self) -> None:
        self.failure: str | None = None
        self.timeout_s = START_TIMEOUT_S
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        with theirs:
            # Its own session keeps Ctrl-C from looking like a crash.
            command = [sys.executable, "-P", "-m", __name__]
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)

    def load(self, model: bytes, runtime: Runtime, library: str, device: str | None) -> None:
        if refusal := self._ask(json.dumps([runtime, library, device]).encode(), model):
            raise UserError(refusal.decode())

    def run(self, inputs: Mapping[str, Int8]) -> Int8:
        answer = self._ask(json.dumps(list(inputs)).encode(), *map(_pack, inputs.values()))
        return _unpack(answer)

    def _ask(self, *frames: bytes) -> bytes:
        with self._lock:
            if self.failure is None:
                try:
                    self._socket.settimeout(self.timeout_s)
                    _send(self._socket, *frames)
                    return _receive(self._socket)
                except TimeoutError:
                    self.failure = f"the Edge TPU gave no answer in {self.timeout_s:g} s"
                except OSError:
                    with suppress(subprocess.TimeoutExpired):
                        self._process.wait(1)
                    self.failure = self._ending()
                self.kill()
            raise UserError(self.failure)

    def _ending(self) -> str:
        status = self._process.returncode or 0
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        if status == -signal.SIGSEGV:
            return f"the Edge TPU's process crashed ({how}); libedgetpu must match the interpreter"
        return f"the Edge TPU's process ended ({how}); check the Coral's cable, power and heat"

    def kill(self) -> None:
        self._process.kill()

    def wait(self) -> str:
        """Wait for the process to end, release what it held, and say why it ended."""
        self._process.wait()
        with self._lock:
            self._socket.close()
            self.failure = self.failure or self._ending()
            return self.failure


def _pack(array: Int8) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _unpack(frame: bytes) -> Int8:
    array: Int8 = np.load(io.BytesIO(frame), allow_pickle=False)
    return array


def _send(peer: socket.socket, *frames: bytes) -> None:
    peer.sendall(b"".join(part for each in frames for part in (len(each).to_bytes(4), each)))


def _receive(peer: socket.socket) -> bytes:
    def exactly(size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (part := peer.recv(size - len(data))):
                raise ConnectionResetError
            data += part
        return bytes(data)

    return exactly(int.from_bytes(exactly(4)))


def _load(model: bytes, runtime: Runtime, library: str, device: str | None) -> LiteRunner:
    interpreter = interpreter_module(runtime)
    try:
        # Left to the interpreter, a missing library also prints a traceback.
        ctypes.CDLL(library)
        delegate = interpreter.load_delegate(library, {"device": device} if device else {})
    except (OSError, AttributeError) as error:
        raise UserError(f"libedgetpu does not load ({error}); install it") from None
    except ValueError:
        raise UserError(
            "libedgetpu finds no Edge TPU; plug it in, and check that this user may open it"
        ) from None
    return LiteRunner(model, runtime, [delegate])


def _serve(parent: socket.socket) -> None:
    options = json.loads(_receive(parent))
    try:
        runner = _load(_receive(parent), *options)
    except UserError as error:
        _send(parent, str(error).encode())
        return
    _send(parent, b"")
    while True:
        inputs = {name: _unpack(_receive(parent)) for name in json.loads(_receive(parent))}
        try:
            outputs = runner.run(inputs)
        except RuntimeError as error:
            sys.exit(f"Edge TPU: {error}")
        _send(parent, _pack(outputs))


if __name__ == "__main__":
    with suppress(ConnectionError):
        _serve(socket.socket(fileno=sys.stdin.fileno()))
