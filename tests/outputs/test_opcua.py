"""The OPC UA server, read by asyncua's client. The benchmark reads it with one of another make."""

import asyncio

import pytest
from asyncua import Client, ua
from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256

from edge_agent.control_room.logins import Users
from edge_agent.control_room.outputs.opcua import OpcUaServer, _make_certificate
from edge_agent.control_room.settings import OpcUaSettings
from edge_agent.errors import UserError
from tests.console.stories import Story
from tests.outputs.bench import HOSTILE, KEY, a_small_fleet
from tests.support import free_port


async def until(client, path, wanted):
    """Wait until a variable has this value and status."""
    async with asyncio.timeout(60):
        while True:
            found = await client.get_node(ua.NodeId(path, 2)).read_data_value(False)
            if (found.Value.Value, found.StatusCode.name) == wanted:
                return
            await asyncio.sleep(0.02)


def test_a_client_browses_reads_and_is_told_when_a_gateway_dies(bench):
    """Its condition and readings turn bad and its alarms stay. Nothing can be written."""
    port, told = free_port(), asyncio.Queue()

    class Handler:
        def datachange_notification(self, _node, _value, data):
            told.put_nowait(data.monitored_item.Value.StatusCode.name)

    async def visit():
        async with Client(f"opc.tcp://127.0.0.1:{port}/", timeout=60) as client:
            await until(client, "shm/river/well/Condition", ("healthy", "Good"))
            await until(client, "shm/river/dead/Condition", (None, "BadNoCommunication"))
            await until(client, "shm/river/dead/Link", ("offline", "Good"))
            await until(client, "Bridges/river/Condition", (None, "BadNoCommunication"))
            river = await client.nodes.objects.get_child(["2:Bridges", "2:river"])
            nodes = {(await n.read_browse_name()).Name: n for n in await river.get_children()}
            assert set(nodes) == {"Condition", HOSTILE, "well", "dead"}
            listed = await nodes[HOSTILE].get_child(["2:Alarms", "2:List"])
            assert (await listed.read_value()).endswith(HOSTILE)
            assert await listed.get_parent() == await nodes[HOSTILE].get_child("2:Alarms")
            (gap,) = await (await nodes["well"].get_child("2:Reading")).get_children()
            assert (await gap.read_value(), (await gap.read_description()).Text) == (12.5, "In mm")
            with pytest.raises(ua.UaStatusCodeError):
                await gap.write_value(0.0)
            with pytest.raises(ua.UaStatusCodeError):
                await river.add_variable(2, "mine", 1)

            story = Story()
            bench.hear(story.alarm(), story.state("damaged"), story.summary())
            await until(client, f"{KEY}/Alarms/Severity", (2, "Good"))
            subscription = await client.create_subscription(20, Handler())
            await subscription.subscribe_data_change(client.get_node(f"ns=2;s={KEY}/Condition"))
            assert await asyncio.wait_for(told.get(), 60) == "Good"
            bench.hear(story.status(online=False))
            assert await asyncio.wait_for(told.get(), 60) == "BadNoCommunication"
            await until(client, f"{KEY}/Damaged", (True, "UncertainNoCommunicationLastUsableValue"))
            await until(client, f"{KEY}/Rms/a1", (None, "BadNoCommunication"))
            bench.disconnect()
            bench.wait(1)
            await until(client, "shm/river/well/Healthy", (None, "BadWaitingForInitialData"))
            bench.wait(600)
            await until(client, "console/Alarms/Open", (1, "Good"))

    bench.hear(*a_small_fleet())
    with OpcUaServer(
        bench.fleet, OpcUaSettings(port=port), Users(bench.folder), bench.folder
    ) as server:
        bench.fleet.attach(server)
        asyncio.run(visit())


def test_a_secure_server_needs_encryption_and_a_login(bench, tmp_path, monkeypatch):
    """Any address but loopback is secure, and is refused without a login before it listens."""
    users, port = Users(bench.folder), free_port()
    exposed = OpcUaServer(
        bench.fleet, OpcUaSettings(host="0.0.0.0", port=port), users, bench.folder
    )
    with pytest.raises(UserError, match="--add-user"), exposed:
        pass
    token = users.add_token("scada")
    _make_certificate(tmp_path / "client.pem", tmp_path / "client-key.pem")

    async def read(password, *, encrypted):
        client = Client(f"opc.tcp://127.0.0.1:{port}/", timeout=60)
        if password:
            client.set_user("scada")
            client.set_password(password)
        if encrypted:
            files = tmp_path / "client.pem", tmp_path / "client-key.pem"
            await client.set_security(SecurityPolicyBasic256Sha256, *files)
        else:
            # This client would give up by itself, as no plain endpoint is offered.
            monkeypatch.setattr(Client, "find_endpoint", lambda endpoints, *_, **__: endpoints[0])
            client._encrypt_password = lambda typed, _policy: (typed.encode(), None)
        async with client:
            await until(client, f"{KEY}/Condition", ("healthy", "Good"))

    bench.hear(Story().state())
    with OpcUaServer(
        bench.fleet, OpcUaSettings(port=port, secure=True), users, bench.folder
    ) as server:
        bench.fleet.attach(server)
        asyncio.run(read(token, encrypted=True))
        for password, encrypted in (("wrong", True), (None, True), (token, False), (None, False)):
            with pytest.raises(
                (ua.uaerrors.BadUserAccessDenied, ua.uaerrors.BadIdentityTokenRejected)
            ):
                asyncio.run(read(password, encrypted=encrypted))
    assert (bench.folder / "opcua-key.pem").stat().st_mode & 0o077 == 0
