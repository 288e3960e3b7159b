"""Who can reach the console, and the command that starts it."""

import base64
import shutil
import ssl
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from structlog.testing import capture_logs

from edge_agent.control_room.logins import Client, TooManyFailuresError, Users
from edge_agent.control_room.server import Exposure, forget, open_console
from edge_agent.control_room.settings import load_console_settings
from edge_agent.errors import UserError
from edge_agent.settings.mqtt import MqttSettings
from edge_agent.testing import FakeClock
from tests.console.room import ALARM, BRIDGE, BROWSER, OWN_PAGE
from tests.console.stories import Story
from tests.support import AGENT, run, wait_until

PASSWORD = "corréct: horse"
SAVED_BY_0_1_0 = (
    "operator:scrypt-1:3d152312fd8429c1fd4c124202b9e66e:"
    "d7dff0dd2ce4e97da83376835f9a03d15268eccff85c0eeda60e43adff5c9aba"
    "d42dea1837730847797d559533371e1d1a0dfd4bbd801547b101bbc3e8e0a609\n"
)
NEEDS_LINK = "To give commands, open the link that the console printed when it started."


def login(name, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()}


def test_other_sites_can_neither_read_nor_act(room):
    """A foreign host name, a plain form post and a preflight are all turned away."""
    room.hear(Story().alarm())
    for host in ("rebound.example", "localhost.example:80", "127.0.0.1.example", ""):
        assert room.request("/", headers={"Host": host})[0] == 403
    for host in ("localhost", "localhost:9000", "[::1]:9000", "[::1]"):
        assert room.request("/", headers={"Host": host})[0] == 200
    order = {"action": "acknowledge", "by": "operator"}
    for headers in ({}, OWN_PAGE | {"Sec-Fetch-Site": "same-site"}):
        assert room.order(headers=headers, **order)[0] == 403
        assert room.request(f"/waveform?{BRIDGE}", "POST", headers)[0] == 403
    assert room.order(**order, note="x" * 40_000)[0] == 413
    assert room.request(f"/command?{ALARM}")[0] == 405
    status, _, headers = room.request(f"/command?{ALARM}", "OPTIONS")
    assert (status, headers["Access-Control-Allow-Origin"]) == (403, None)
    assert "frame-ancestors 'none'" in room.request("/")[2]["Content-Security-Policy"]
    assert not room.wire.payloads(action="acknowledge")


def test_a_login_guards_every_page_and_signs_commands(room):
    """The name in the audit trail is the login's, and a deleted login ends at once."""
    story = Story()
    room.hear(story.alarm())
    room.stop()
    users = Users(room.folder)
    users.add("operator", PASSWORD)
    room.start()
    right = login("operator", PASSWORD)
    for headers in ({}, login("operator", "wrong"), login("x", ""), {"Authorization": "Basic é"}):
        assert room.request("/static/console.js", headers=headers)[0] == 401
    assert room.request("/", headers=right | {"Host": "console.example"})[0] == 200
    with ThreadPoolExecutor() as pool:
        pool.submit(room.order, headers=OWN_PAGE | right, action="acknowledge", by="somebody else")
        assert room.reply(story, "acknowledge")["by"] == "operator"
    assert "horse" not in users.path.read_text()
    assert users.path.stat().st_mode & 0o077 == 0
    users.path.unlink()
    assert [room.request("/", headers=headers)[0] for headers in (right, {})] == [401, 401]


@pytest.mark.parametrize("made_by", ["this release", "release 0.1.0"])
def test_deleting_the_logins_never_opens_the_console(room, made_by):
    """Not after a restart either, and not to someone who had opened the printed link."""
    room.stop()
    users = Users(room.folder)
    if made_by == "this release":
        users.add("operator", PASSWORD)
    else:
        users.path.write_text(SAVED_BY_0_1_0)
        room.start()
        assert users.check_password("operator", PASSWORD, Client("page", "here")).role == "operator"
        room.stop()
    users.path.unlink()
    room.start()
    assert "token" not in room.url
    assert {room.request(path)[0] for path in ("/", "/metrics", "/api/v1/fleet")} == {401}
    assert "no login left" in room.request("/sign-in")[1]


def test_without_logins_commands_need_the_printed_link(room):
    """Another user of the machine can look, and no more. An open page outlives a restart."""
    room.hear(Story().alarm(), Story().status(online=False))
    order, stranger = {"action": "acknowledge", "by": "me"}, OWN_PAGE | {"Cookie": ""}
    assert room.request("/", headers=stranger)[0] == 200
    assert room.request("/?token=guess", headers=stranger | BROWSER)[2]["Set-Cookie"] is None
    for query in (ALARM, f"{ALARM}&token=guess", f"{ALARM}&token="):
        assert room.order(query, stranger, **order) == (403, NEEDS_LINK)
    assert room.request(f"/waveform?{BRIDGE}", "POST", stranger)[0] == 403
    token, cookie = room.url.partition("token=")[2], room.cookie
    assert token not in room.request("/")[1] + room.request(f"/alarm?{ALARM}")[1]
    assert room.order(headers={"Cookie": "", "Authorization": f"Bearer {token}"}, **order)[0] == 200
    room.stop()
    room.start()
    room.hear()
    assert room.order(f"{ALARM}&token={token}", stranger, **order)[0] == 403
    assert room.order(headers=OWN_PAGE | {"Cookie": cookie}, **order)[0] == 200


def sign_in(room, name, password, path="/sign-in", headers=None):
    body = urlencode({"name": name, "password": password})
    status, page, answer = room.request(path, "POST", headers, body)
    room.cookie = (answer["Set-Cookie"] or "").partition(";")[0]
    return status, page, answer


def test_a_person_signs_in_and_out(room):
    """The link of a notification leads through the sign-in page to its alarm."""
    room.hear(Story().alarm())
    Users(room.folder).add("night <shift>", PASSWORD)
    status, _, answer = room.request(f"/alarm?{ALARM}", headers=BROWSER)
    form = answer["Location"].removeprefix(".")
    assert (status, room.request(form)[0]) == (303, 200)
    status, page, _ = sign_in(room, "night <shift>", "wrong", form)
    assert (status, room.cookie, "<shift>" in page) == (401, "", False)
    for foreign in ({"Sec-Fetch-Site": "cross-site"}, {"Origin": "https://other.example"}):
        assert sign_in(room, "night <shift>", PASSWORD, form, foreign)[0] == 403
    answer = sign_in(room, "night <shift>", PASSWORD, "/sign-in?next=//other.example")[2]
    assert answer["Location"] == "./"
    answer = sign_in(room, "night <shift>", PASSWORD, form)[2]
    assert (answer["Location"], "HttpOnly" in answer["Set-Cookie"]) == (f"./alarm?{ALARM}", True)
    room.stop()
    room.start()
    assert "night <shift>" in room.text()
    assert room.cookie.partition("=")[2] not in (room.folder / "sessions.json").read_text()
    assert room.request("/sign-out", "POST")[0] == 303
    status, _, answer = room.request("/", headers=OWN_PAGE)
    assert (status, answer["WWW-Authenticate"]) == (401, "Bearer")
    sign_in(room, "night <shift>", PASSWORD)
    Users(room.folder).add("night <shift>", "another password")
    assert room.request("/")[0] == 401


def test_the_sign_in_page_works_in_a_browser(room, page):
    """A viewer lands on the alarm that was asked for, has no buttons, and can sign out."""
    room.hear(Story().alarm())
    Users(room.folder).add("wall", PASSWORD, "viewer")
    page.set_viewport_size({"width": 320, "height": 740})
    page.goto(f"{room.base}alarm?{ALARM}")
    page.get_by_label("Name").fill("wall")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("main")).to_contain_text("viewer", timeout=120_000)
    expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)
    expect(page.locator("#link")).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Password").wait_for()
    assert page.request.get(room.base + "metrics").status == 401


def test_viewers_and_tokens(room):
    """A viewer sees everything and can do nothing. A token is a viewer's unless told otherwise."""
    room.hear(Story().alarm(), Story().status(online=False))
    users = Users(room.folder)
    users.add("wall", PASSWORD, "viewer")
    assert users.add("wall", PASSWORD) == "viewer"
    token = run(AGENT, "console", "--data", room.folder, "--add-token", "scraper").stdout.strip()
    scraper = {"Authorization": f"Bearer {token}"}
    for viewer in (login("wall", PASSWORD), scraper, login("scraper", token)):
        assert {room.request(path, headers=viewer)[0] for path in ("/", "/metrics")} == {200}
        status, why = room.order(headers=OWN_PAGE | viewer, action="acknowledge")
        assert (status, "viewer" in why) == (403, True)
        assert room.request(f"/evidence?{ALARM}", "POST", OWN_PAGE | viewer)[0] == 403
    assert token not in users.path.read_text()
    dispatch = {"Authorization": f"Bearer {users.add_token('dispatch', 'operator')}"}
    assert room.order(headers=dispatch, action="acknowledge")[0] == 200
    assert room.fleet.views()[1][0].alarms[0].by == "dispatch"
    users.remove("scraper")
    assert room.request("/metrics", headers=scraper)[0] == 401


def test_failed_logins_are_logged_and_slowed_down(tmp_path, monkeypatch):
    """By address and by name, and programs apart from people. The log holds no password."""
    monkeypatch.setattr("edge_agent.control_room.logins._stretch", lambda *both: "-".join(both)[8:])
    clock = FakeClock()
    users = Users(tmp_path, clock)
    users.add("operator", "a long password")
    token = users.add_token("scraper")
    with capture_logs() as logs:
        assert users.check_password(PASSWORD, "", Client("page", "far")) is None
        waits = []
        for guess in range(13):
            assert (
                users.check_password(
                    "operator", f"guess {guess}", Client("page", f"address {guess}")
                )
                is None
            )
            try:
                users.recall("operator", "a long password", Client("page", "home"))
            except TooManyFailuresError as error:
                waits.append(error.wait_s)
                clock.advance(error.wait_s)
    assert waits == [1, 2, 4, 8, 16, 32, 60, 60, 60]
    assert [entry["user"] for entry in logs] == ["(unknown)", *["operator"] * 13]
    assert (
        users.check_password("operator", "a long password", Client("page", "home")).role
        == "operator"
    )
    for guess in range(5):
        users.check_token(f"guess {guess}", "home")
        users.check_password("operator", "an old password", Client("HTTP", "home"))
    assert users.check_password("operator", "a long password", Client("page", "home"))
    for guess in range(4):
        users.check_password(f"name {guess}", "guess", Client("page", "far"))
    with pytest.raises(TooManyFailuresError):
        users.check_password("other", "guess", Client("page", "far"))
    assert users.check_token(token, "home").name == "scraper"


def test_logins_that_cannot_be_read_let_no_one_in_and_say_so(room):
    """As when root has made the file, and the service's user may not open it."""
    (room.folder / "users").mkdir()
    for path in ("/metrics", "/sign-in"):
        status, text, _ = room.request(path, headers=login("operator", PASSWORD))
        assert (status, "cannot read its logins" in text) == (503, True)


def test_guessing_over_http_is_told_to_wait(room):
    """With the status and the header that programs obey."""
    Users(room.folder).add_token("scraper")
    wrong = {"Authorization": "Bearer guess"}
    answer = wait_until(lambda: (got := room.request("/", headers=wrong))[0] == 429 and got)
    assert int(answer[2]["Retry-After"]) >= 1


def test_a_gateways_file_never_lends_the_console_its_client_id(tmp_path):
    """The two would evict each other from the broker."""
    config = tmp_path / "settings.yaml"
    config.write_text("site: a\ngateway: b\nmqtt: {client_id: b}")
    assert load_console_settings(config).mqtt.client_id is None
    config.write_text("mqtt: {client_id: room}")
    assert load_console_settings(config).mqtt.client_id == "room"


def test_another_address_needs_a_login_and_encryption(broker, tmp_path):
    """Both are refused before anything listens."""
    console = open_console.__wrapped__
    mqtt, exposure = MqttSettings(port=broker.port), Exposure("0.0.0.0")
    with pytest.raises(UserError, match="--add-user"):
        next(console(mqtt, tmp_path, 0, exposure))
    with pytest.raises(UserError, match="too short"):
        Users(tmp_path).add("operator", "short")
    Users(tmp_path).add("operator", PASSWORD)
    with pytest.raises(UserError, match="--tls-cert"):
        next(console(mqtt, tmp_path, 0, exposure))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_the_command_serves_https_to_its_users(broker, tmp_path):
    """It takes a gateway's settings file, prints its address, and stops cleanly."""
    cert, key, config = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "gateway.yaml"
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    config.write_text(f"site: a\ngateway: b\nmqtt: {{port: {broker.port}}}")
    run(AGENT, "console", "--data", tmp_path, "--add-user", "operator", input=f"{PASSWORD}\n")
    command = [*AGENT, "console", "-c", config, "--data", tmp_path, "--port", "0"]
    command += ["--tls-cert", cert, "--tls-key", key]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as console:
        try:
            url = next(line for line in console.stderr if line.startswith("Console: ")).split()[1]
            tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=cert))
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
            page = opener.open(urllib.request.Request(url, headers=login("operator", PASSWORD)))
            assert b"No gateway has been heard" in page.read()
        finally:
            console.terminate()
    assert console.returncode == 0


def test_mistakes_in_starting_name_their_fix(room, tmp_path):
    """A busy port, a missing certificate and a misspelt broker are each one line."""
    mqtt = load_console_settings(None, f"127.0.0.1:{room.broker.port}").mqtt
    with pytest.raises(UserError, match="--port"), open_console(mqtt, tmp_path, room.port):
        pass
    exposure = Exposure(tls_cert=tmp_path / "absent.pem")
    with pytest.raises(UserError, match="PEM"), open_console(mqtt, tmp_path, 0, exposure):
        pass
    with pytest.raises(UserError, match="HOST:PORT"):
        load_console_settings(None, "mqtt://localhost:1883")
    assert load_console_settings(None, "[::1]:1884").mqtt.address == ("::1", 1884)


def test_a_retired_gateway_can_be_forgotten(room):
    """It leaves the fleet view, and the others stay."""
    room.hear(Story().state(), Story("pier-3").state())
    room.stop()
    with pytest.raises(UserError, match="knows no"):
        forget(room.folder, "pier-2")
    forget(room.folder, "shm/river/pier-2")
    room.start()
    assert list(room.rows()) == ["shm/river/pier-3"]
