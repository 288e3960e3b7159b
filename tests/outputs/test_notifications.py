"""Notifications and the heartbeat, from a real broker to a real SMTP server and webhook."""

import json
import socket
import sqlite3
from contextlib import closing

import pytest

from edge_agent.control_room.outputs.heartbeat import Heartbeat
from edge_agent.control_room.outputs.notifications.routes import Route, load_steps
from edge_agent.control_room.outputs.notifications.store import Store
from edge_agent.control_room.outputs.notifications.text import Text
from edge_agent.control_room.settings import load_console_settings
from edge_agent.errors import UserError
from tests.console.room import ALARM, Room
from tests.console.stories import Story
from tests.outputs.bench import HOSTILE
from tests.outputs.receivers import mail_server
from tests.support import AGENT, run, wait_until


def test_a_strike_goes_up_the_chain_and_into_the_alarms_history(broker, hook, tmp_path):
    """Names and notes arrive as the text that they are, and the link opens the alarm."""
    with mail_server() as mail:
        steps = [{"to": [mail.url, hook.url]}, {"to": f"{hook.url}manager", "after_s": 0.5}]
        with Room(broker, tmp_path / "console", notify={"steps": steps}) as room:
            story = Story(HOSTILE, site="a\nBcc: x@example.org")
            room.hear(story.alarm(type="impact", explanation=f"{HOSTILE}."))
            wait_until(lambda: mail and len(hook) == 2)
            assert {each.path for each in hook} == {"/", "/manager"}
            for each in (*mail, *hook):
                assert each.title == f"Impact at a Bcc: x@example.org / {HOSTILE} (major)"
                assert each.body.startswith(f"{HOSTILE}.\n")
            link = hook[0].body.splitlines()[-1].removeprefix(room.base)
            wait_until(lambda: room.text(f"/{link}").count("route ") == 3)
            assert "route 1.1 (E-Mail)" in room.text(f"/{link}")


def test_a_failing_route_is_an_alarm_and_its_secrets_stay_secret(broker, hook, tmp_path, capfd):
    """The next step hears of both. The call goes out after a restart, and the alarm clears."""
    hook.refuses = lambda: refusing
    refusing, secrets = True, tmp_path / "crew.txt"
    address = f"json://user:hunter2@127.0.0.1:{hook.port}/s3cr3t"
    secrets.write_text(f"\ufeff# The crew\r\n\r\n {address} \r\n", encoding="utf-8")
    with mail_server() as mail:
        steps = [{"to_file": secrets}, {"to": mail.url, "after_s": 900}]
        with Room(broker, tmp_path / "console", notify={"steps": steps}) as room:
            room.hear(Story().alarm())
            wait_until(lambda: mail.about("pier-2") and mail.about("at the console"))
            (alarm,) = json.loads(room.request("/api/v1/alarms?site=none")[1])["alarms"]
            assert "HTTP status 503" in alarm["explanation"]
            paths = ["/", f"/alarm?{ALARM}", "/metrics", "/api/v1/alarms"]
            paths.append(f"/alarm?gateway=console&stream=~console&episode={alarm['episode']}")
            shown = "".join(map(room.text, paths))
            assert "HTTP status 503" in room.text(f"/alarm?{ALARM}")
            room.stop()
            refusing = False
            room.start()
            wait_until(lambda: hook.about("pier-2") and not room.fleet.views()[0].alarms)
    stored = "".join(path.read_text("latin-1") for path in (tmp_path / "console").iterdir())
    everything = shown + stored + "".join(capfd.readouterr()) + repr(mail)
    assert "hunter2" not in everything
    assert "s3cr3t" not in everything


def test_servers_that_hang_hold_up_no_other_route(broker, hook, tmp_path):
    """There are more of them than Apprise has threads by default."""
    with socket.create_server(("127.0.0.1", 0), backlog=64) as mute:
        urls = [f"json://127.0.0.1:{mute.getsockname()[1]}/{n}?rto=280" for n in range(40)]
        with Room(
            broker, tmp_path / "console", notify={"steps": [{"to": [*urls, hook.url]}]}
        ) as room:
            room.hear(Story().alarm())
            wait_until(lambda: hook, 50)
            mute.close()


def test_a_dead_gateway_calls(broker, hook, tmp_path):
    """Its alarm is acknowledged in the console, like any other."""
    notify = {"steps": [{"to": hook.url}], "offline_after_s": 0.1, "console_url": "https://room"}
    with Room(broker, tmp_path / "console", notify=notify) as room:
        room.hear(Story().state(), Story().status(online=False))
        (call,) = wait_until(lambda: hook)
        assert "The gateway is offline" in call.body
        query = call.body.partition("https://room/alarm?")[2]
        assert room.order(query, action="acknowledge", by="me")[0] == 200
        assert "unacknowledged" not in room.text()


def test_a_store_that_fails_stops_no_call(broker, hook, tmp_path):
    """A damaged one is set aside, a full one is reported, and a later release's is refused."""
    path = tmp_path / "console" / "notifications.db"
    path.parent.mkdir()
    path.write_bytes(b"not a database" * 100)
    Store(path.parent).close()
    assert path.with_suffix(".damaged").exists()
    with closing(sqlite3.connect(path)) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON chains BEGIN SELECT RAISE(FAIL, 'disk full'); END"
        )
    with Room(broker, path.parent, notify={"steps": [{"to": hook.url}]}) as room:
        room.hear(Story().alarm())
        wait_until(lambda: hook)
        assert "cannot save its notifications" in room.text()
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(UserError, match="newer"):
        Store(path.parent)


def test_no_slip_in_a_step_silently_leaves_someone_uncalled(broker, hook, tmp_path):
    """Two addresses on a line are both called, and a site that no gateway has is named."""
    steps = [{"to": f"{hook.url}crew, {hook.url}manager", "sites": ["river", "Hill"]}]
    with Room(broker, tmp_path / "console", notify={"steps": steps}) as room:
        room.hear(Story().alarm())
        wait_until(lambda: {each.path for each in hook} == {"/crew", "/manager"})
        assert "No gateway has the site 'Hill' that" in room.text()
        room.hear(Story(site="Hill").state())
        wait_until(lambda: "No gateway has" not in room.text())


def test_a_name_mentions_no_one_in_a_chat(hook):
    """Mattermost would wake a whole channel."""
    route = Route(f"mmost://127.0.0.1:{hook.port}/token", "1.1")
    assert route.send(Text("title", "at @channel, see a@example.org", "major")) is None
    assert "@channel" not in hook[0].body
    assert "a@example" in hook[0].body


def test_the_heartbeat_stops_when_the_console_cannot_call_for_help(bench, hook):
    """That is while it is stuck, or has an alarm of its own that nobody has answered."""
    heartbeat = Heartbeat(bench.fleet, f"http://127.0.0.1:{hook.port}/ping")
    bench.fleet.attach(heartbeat)

    def beats():
        hook.clear()
        heartbeat.pulse()
        return bool(hook)

    assert beats()
    bench.clock.advance(61)
    assert not beats()
    bench.disconnect()
    bench.wait(1)
    assert beats()
    bench.wait(600)
    assert not beats()
    bench.operate(bench.alarms("console")[0], "acknowledge", key="console")
    assert beats()
    hook.refuses = lambda: True
    assert not beats()
    assert "503" in bench.fleet.troubles["heartbeat"]


def test_test_notify_tries_every_route_and_names_those_that_fail(hook, tmp_path):
    """It needs no broker, and prints no secret."""
    unheard = socket.socket()
    unheard.bind(("127.0.0.1", 0))
    dead = f"json://user:hunter2@127.0.0.1:{unheard.getsockname()[1]}/"
    notify = {"steps": [{"to": [hook.url]}, {"to": dead, "after_s": 900}]}
    notify["heartbeat"] = {"url": f"http://127.0.0.1:{hook.port}/ping"}
    config = tmp_path / "console.yaml"
    config.write_text(json.dumps({"notify": notify}))
    with unheard:
        result = run(AGENT, "console", "-c", config, "--data", tmp_path, "--test-notify", ok=False)
    outcomes = [line.partition(", as")[0] for line in result.stdout.splitlines()]
    assert outcomes == [
        "route 1.1 (JSON): delivered",
        "route 2.1 (JSON): FAILED",
        "the heartbeat: delivered",
    ]
    assert [each.path for each in hook] == ["/", "/ping"]
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("{to: 'nosuch://user:hunter2@host'}", "address 1 of step 1"),
        ("{to_file: 'json://user:hunter2@host'}", "cannot read the file"),
        ("{to: [['json://user:hunter2@host']]}", r"steps\[0\].to\[0\]"),
        ("'json://user:hunter2@host'", "should be a section"),
        ("{'json://user:hunter2@host'}", "unknown key"),
        ("{to: 'json://host', severity: 'json://u:hunter2@h'}", "warning"),
        ("{after_s: 5}", "needs `to`"),
        ("{to: 'json://host', severity: high}", "warning"),
    ],
)
def test_a_mistake_in_a_step_is_named_without_its_secret(tmp_path, step, cause):
    """It is refused at the start, and not at the first alarm."""
    config = tmp_path / "console.yaml"
    config.write_text(f"notify:\n  steps:\n    - {step}\n")
    with pytest.raises(UserError, match=cause) as error:
        load_steps(load_console_settings(config).notify.steps)
    assert "hunter2" not in str(error.value)
