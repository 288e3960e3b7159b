"""Tells systemd how the service is doing. Without systemd it does nothing."""

import contextlib
import os
import socket


def notify(*assignments: str) -> None:
    """Send lines such as ``READY=1``, as sd_notify(3) does."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
        sender.setblocking(False)
        abstract = address.startswith("@")
        sender.sendto("\n".join(assignments).encode(), f"\0{address[1:]}" if abstract else address)
