"""The Unix socket in the state folder, over which local commands reach the running service.

A request and its answer are one JSON object each. A request may bring an open file, since the
service is not allowed to read users' folders. ``edge-agent status`` starts here, so this module
imports nothing heavy.
"""

import contextlib
import getpass
import json
import os
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from edge_agent.errors import UserError

Json = dict[str, Any]
Handler = Callable[[Json, BinaryIO | None], Json]

_NAME = "control.sock"
_MOST_ADDRESS_BYTES = 100
_MOST_REQUEST_BYTES = 65536
_MOST_CLIENTS = 16


class NotRunningError(UserError):
    """No service is running on the state folder."""


@contextlib.contextmanager
def _address(folder: Path) -> Iterator[str]:
    if len(os.fsencode(folder / _NAME)) <= _MOST_ADDRESS_BYTES:
        yield str(folder / _NAME)
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{_NAME}"
    finally:
        os.close(descriptor)


def ask(folder: Path, request: Json, file: BinaryIO | None = None, timeout_s: float = 30) -> Json:
    """The running service's answer. Its refusal is a ``UserError``."""
    try:
        with socket.socket(socket.AF_UNIX) as client, _address(folder) as address:
            client.settimeout(timeout_s)
            client.connect(address)
            text = json.dumps(request).encode() + b"\n"
            socket.send_fds(client, [text], [file.fileno()] if file else [])
            with client.makefile("rb") as stream:
                answer: Json = json.loads(stream.readline())
    except (FileNotFoundError, ConnectionRefusedError):
        raise NotRunningError(
            f"edge-agent is not running on {folder}; start it, or name its settings with -c"
        ) from None
    except PermissionError:
        raise UserError(f"{folder}: permission denied; use sudo, or join its group") from None
    except (OSError, ValueError):
        raise UserError("the service did not answer; see its log, and check the outcome") from None
    if "error" in answer:
        raise UserError(answer["error"])
    return answer


def operator(given: str | None) -> str:
    """Who to name in the audit trail: whoever is logged in, also under sudo."""
    try:
        return given or os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        raise UserError("say who you are with --by NAME") from None


def ask_detector(
    folder: Path,
    detector: str,
    action: str,
    argument: str = "",
    *,
    by: str | None = None,
    read_only: bool = False,
) -> str:
    """The answer of a running detector's ``command``. Either text may be a whole file's.

    Unless it is ``read_only``, the answer is also the ``detail`` of a ``change`` message, and
    comes once that has been committed with the detector's state.
    """
    request = {"request": "detector", "detector": detector, "action": action}
    with tempfile.TemporaryFile() as file:
        file.write(argument.encode(errors="replace"))
        file.seek(0)
        signed = {**request, "by": operator(by), "read_only": read_only}
        return str(ask(folder, signed, file)["detail"])


class ControlServer:
    """Answers each client on a thread of its own. Only the folder's owner may make one."""

    def __init__(self, folder: Path, handler: Handler) -> None:
        self._path, self._handler = folder / _NAME, handler
        self._room, self._closing = threading.Semaphore(_MOST_CLIENTS), threading.Event()
        self._path.unlink(missing_ok=True)
        with contextlib.ExitStack() as on_failure, _address(folder) as address:
            self._listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(address)
            self._path.chmod(0o660)
            self._listener.listen()
            on_failure.pop_all()
        self._thread = threading.Thread(target=self._accept, name="control", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError):
            self._path.unlink()
        self._thread.join(2)
        self._listener.close()

    def _accept(self) -> None:
        while self._room.acquire():
            try:
                client, _ = self._listener.accept()
            except OSError:
                # Unless it is closing, descriptors or memory have run out for the moment.
                self._room.release()
                if self._closing.wait(0.1):
                    return
            else:
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.ExitStack() as stack, client, contextlib.suppress(OSError):
            stack.callback(self._room.release)
            client.settimeout(10)
            text, descriptors, _, _ = socket.recv_fds(client, _MOST_REQUEST_BYTES, 1)
            file = stack.enter_context(os.fdopen(descriptors[0], "rb")) if descriptors else None
            try:
                answer = self._handler(_parse(text), file)
            except UserError as error:
                answer = {"error": str(error)}
            except OSError as error:
                answer = {"error": f"the service cannot write its state: {error.strerror}"}
            client.sendall(json.dumps(answer).encode() + b"\n")


def _parse(text: bytes) -> Json:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(request := json.loads(text), dict):
            return request
    raise UserError(f"a request is one JSON object of at most {_MOST_REQUEST_BYTES:,} bytes")
