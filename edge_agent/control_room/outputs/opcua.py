"""A read-only OPC UA server, with a node for each bridge and for each of its gateways."""

import asyncio
import logging
import socket
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.gateway import WORST_FIRST
from edge_agent.control_room.logins import Client, TooManyFailuresError, Users, write_private
from edge_agent.control_room.outputs.points import Point, points
from edge_agent.control_room.outputs.threaded import ThreadedOutput
from edge_agent.control_room.settings import OpcUaSettings
from edge_agent.control_room.view import CONSOLE, GatewayView
from edge_agent.errors import UserError, needs_extra, printable
from edge_agent.messages import topic_level, utc
from edge_agent.settings.mqtt import is_loopback

with needs_extra("opcua", "The OPC UA server"):
    from asyncua import Server, ua
    from asyncua.crypto import cert_gen
    from asyncua.crypto.permission_rules import User, UserRole
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding
    from cryptography.x509.oid import ExtendedKeyUsageOID

    from edge_agent.control_room.outputs.opcua_nodes import (
        Nodes,
        share_standard_attributes,
        variant_type,
    )

# It logs a traceback for each client that it turns away, and may quote what that one sent.
logging.getLogger("asyncua").setLevel(logging.CRITICAL)

NAMESPACE = "urn:edge-agent:bridges"
CERTIFICATE_DAYS = 20 * 365
"""Each client must be told to trust a new certificate, so it should outlast the installation."""
_ENCRYPTED = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]
_CLIENT = Client("OPC UA", "OPC UA")
"""asyncua does not say where a login comes from."""
_GOOD = ua.StatusCode()
_LAST_KNOWN = ua.StatusCode(ua.StatusCodes.UncertainNoCommunicationLastUsableValue)
_UNTRUSTED = {
    "live": ua.StatusCode(ua.StatusCodes.BadNoData),
    "offline": ua.StatusCode(ua.StatusCodes.BadNoCommunication),
    "stale": ua.StatusCode(ua.StatusCodes.BadNoCommunication),
    "unconfirmed": ua.StatusCode(ua.StatusCodes.BadWaitingForInitialData),
}


class _Logins:
    """Admits the console's own logins, over an encrypted channel alone."""

    def __init__(self, users: Users) -> None:
        self._users, self._guessing = users, ThreadPoolExecutor(1, "opcua-logins")

    async def get_user(
        self,
        iserver: Any,
        username: str | None = None,
        password: str | None = None,
        certificate: Any = None,
    ) -> User | None:
        # asyncua opens a plain channel for discovery whatever it offers. That has no certificate.
        if not (certificate and username and password):
            return None
        guess = self._guessing.submit(self._users.check_password, username, password, _CLIENT)
        try:
            login = await asyncio.wrap_future(guess)
        except TooManyFailuresError:
            return None
        return login and User(UserRole.User, login.name)


class OpcUaServer(ThreadedOutput):
    """It has an event loop and a thread of its own."""

    def __init__(self, fleet: Fleet, settings: OpcUaSettings, users: Users, folder: Path) -> None:
        super().__init__(fleet, "opcua")
        self._settings, self._users, self._folder = settings, users, folder
        self._written: dict[str, GatewayView] = {}
        self._sites: dict[str, dict[str, GatewayView]] = defaultdict(dict)
        self._started: Future[None] = Future()

    def __enter__(self) -> Self:
        super().__enter__()
        self._started.result()
        return self

    def _run(self) -> None:
        asyncio.run(self._serve())

    async def _serve(self) -> None:
        try:
            server = await self._listen()
        except Exception as error:  # noqa: BLE001 - entering raises it on the caller's thread
            self._started.set_exception(error)
            return
        self._started.set_result(None)
        try:
            self._space = server.iserver.aspace
            self._nodes = Nodes(self._space, await server.register_namespace(NAMESPACE))
            waiting: dict[str, GatewayView] = {}
            while not self._stopping.is_set():
                fresh = await asyncio.to_thread(self._take, 0 if waiting else 1)
                # A few at a time, so that clients and a new alarm never wait for a whole fleet.
                waiting |= {view.key: view for view in fresh}
                for view in sorted(waiting.values(), key=lambda each: -each.severity)[:20]:
                    await self._write(waiting.pop(view.key))
        finally:
            # Whatever ends the loop, no client may go on reading values that stand still.
            await server.stop()

    async def _listen(self) -> Server:
        host, port = self._settings.host, self._settings.port
        secure = self._settings.secure or not is_loopback(host)
        if secure and not self._users.required:
            raise UserError(
                "opcua: this server needs a login, so make one first: "
                "edge-agent console --add-user NAME --role viewer"
            )
        server = Server(user_manager=_Logins(self._users) if secure else None)
        await server.init()
        share_standard_attributes(server.iserver.aspace)
        server.allow_remote_admin(False)
        server.set_server_name("edge-agent console")
        server.set_endpoint(f"opc.tcp://{f'[{host}]' if ':' in host else host}:{port}/")
        open_to_all = [ua.SecurityPolicyType.NoSecurity]
        server.set_security_policy(_ENCRYPTED if secure else open_to_all)
        server.set_identity_tokens(
            [ua.UserNameIdentityToken if secure else ua.AnonymousIdentityToken]
        )
        uri = await self._identify(server) if secure else _application_uri()
        await server.set_application_uri(uri)
        await server.get_node(ua.ObjectIds.Server_ServerArray).write_value([uri])
        try:
            await server.start()
        except OSError as error:
            raise UserError(
                f"opcua: cannot listen on {host}:{port} ({error.strerror}); "
                "choose another host or port"
            ) from None
        return server

    async def _identify(self, server: Server) -> str:
        """Load the certificate, and give the application's URI that it names."""
        cert_file = self._settings.cert_file or self._folder / "opcua-certificate.pem"
        key_file = self._settings.key_file or self._folder / "opcua-key.pem"
        if self._settings.cert_file is None and not (cert_file.exists() and key_file.exists()):
            _make_certificate(cert_file, key_file)
        try:
            for path, load in (
                (cert_file, server.load_certificate),
                (key_file, server.load_private_key),
            ):
                content = path.read_bytes()
                await load(content, format="pem" if b"-----BEGIN" in content else "der")
            certificate, key = server.iserver.certificate, server.iserver.private_key
            if certificate.public_key() != key.public_key():
                raise ValueError("not a pair")
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            return str(names.value.get_values_for_type(x509.UniformResourceIdentifier)[0])
        except (OSError, ValueError, TypeError, IndexError, x509.ExtensionNotFound):
            raise UserError(
                f"opcua: cannot use {cert_file} and its key; they must be a pair, the key "
                "unencrypted, and the certificate must name an application URI"
            ) from None

    async def _write(self, view: GatewayView) -> None:
        nodes, objects = self._nodes, ua.NodeId(ua.ObjectIds.ObjectsFolder)
        if view.key == CONSOLE:
            parent = nodes.ensure(objects, CONSOLE, "Console")
        else:
            top = "Simulated" if view.simulated else "Bridges"
            path = f"{top}/{topic_level(view.site)}"
            site = nodes.ensure(nodes.ensure(objects, top, top), path, printable(view.site))
            parent = nodes.ensure(site, view.key, printable(view.name))
            self._sites[path][view.key] = view
            worst = min(self._sites[path].values(), key=lambda each: WORST_FIRST.index(each.shown))
            await self._set(site, path, next(points(worst)), worst)
        before = self._written.get(view.key)
        same = (
            set(points(before)) if before and before.condition.link == view.condition.link else ()
        )
        self._written[view.key] = view
        for point in points(view):
            if point not in same:
                await self._set(parent, view.key, point, view)

    async def _set(self, parent: ua.NodeId, path: str, point: Point, view: GatewayView) -> None:
        node_id = self._nodes.id(f"{path}/{point.name}")
        if node_id not in self._space:
            folder, _, name = point.name.rpartition("/")
            if folder:
                parent = self._nodes.ensure(parent, f"{path}/{folder}", folder)
            self._nodes.ensure(parent, f"{path}/{point.name}", name, point)
        status = {"good": _GOOD, "last known": _LAST_KNOWN}.get(point.trust)
        now = datetime.now(UTC)
        value = ua.DataValue(
            ua.Variant(point.value, variant_type(point)) if status else ua.Variant(),
            status or _UNTRUSTED[view.condition.link],
            SourceTimestamp=utc(point.time_s) if status and point.time_s else now,
            ServerTimestamp=now,
        )
        await self._space.write_attribute_value(node_id, ua.AttributeIds.Value, value)


def _application_uri() -> str:
    return f"urn:{socket.gethostname()}:edge-agent:console"


def _make_certificate(cert_file: Path, key_file: Path) -> None:
    key = cert_gen.generate_private_key()
    names = [x509.UniformResourceIdentifier(_application_uri()), x509.DNSName(socket.gethostname())]
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = cert_gen.generate_self_signed_app_certificate(
        key, "edge-agent console", {}, names, uses, CERTIFICATE_DAYS
    )
    write_private(key_file, cert_gen.dump_private_key_as_pem(key))
    write_private(cert_file, certificate.public_bytes(Encoding.PEM))
