"""The pages in Chromium."""

import re
import subprocess
import zipfile

from playwright.sync_api import expect

from edge_agent.reports.report import write_report
from tests.console.room import ALARM, BRIDGE, real_agent
from tests.console.stories import Story
from tests.support import AGENT, Subscriber, run, wait_until

MARKUP = '<a href="#x" id="injected">a</a><img src=x></script>{{7*7}}'
PHONE = {"width": 360, "height": 740}


def test_the_demo_goes_from_healthy_to_an_acknowledged_alarm(page, tmp_path):
    """An operator sees the alarm come, acknowledges it, and the gateway confirms."""
    command = [*AGENT, "demo", "--duration", "280"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as demo:
        try:
            page.goto(next(line for line in demo.stderr if line.startswith("Console: ")).split()[1])
            girder = page.get_by_role("listitem").filter(has_text="demo-lab / girder")
            expect(girder).to_contain_text("Healthy (simulated)")
            expect(girder).to_contain_text("Damaged")
            girder.get_by_role("link", name=re.compile("^Damage")).click()
            page.get_by_label("Your name").fill("night operator")
            page.get_by_role("button", name="Acknowledge").click()
            expect(page.locator("#outcome")).to_contain_text("The gateway confirmed")
            expect(page.locator("#handling")).to_have_text("Acknowledged")
            expect(page.locator("#audit")).to_contain_text("night operator")
        finally:
            demo.terminate()
            assert "Traceback" not in demo.communicate()[1]


def test_an_impact_is_handled_by_keyboard_and_reported(page, room, tmp_path):
    """With the real agent: evidence, shelving, a reset, a resent history and the report."""
    room.stop()
    with real_agent(tmp_path, room.broker.port, speed=50) as config:
        with Subscriber(room.broker.port) as watcher:
            wait_until(lambda: watcher.payloads("alarm"))
        room.start()
        page.goto(room.url)
        page.get_by_role("link", name=re.compile("^Impact")).press("Enter")
        expect(page.locator("#waveform-charts[data-drawn] .main-svg image")).to_have_count(1)
        page.get_by_label("Channel").select_option("A2")
        expect(page.locator("#waveform")).to_contain_text("SST image of A2")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download evidence").press("Enter")
        assert zipfile.ZipFile(download.value.path()).namelist()

        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_label("Your name").fill("inspector")
        steps = {"Shelve": "Shelved", "Unshelve": "Unacknowledged", "Reset": "Reset"}
        for button, standing in steps.items():
            page.get_by_label("Note").fill(f"{button} after a look")
            page.get_by_role("button", name=button, exact=True).press("Enter")
            expect(page.locator("#outcome")).to_contain_text(f"is {button.lower()}")
            expect(page.locator("#handling")).to_have_text(standing)
        # The gateway's start came before the console's, and is not retained.
        wait_until(lambda: "started" in room.text("/bridge?gateway=shm-sim/test/deck"))
        run(AGENT, "report", "-c", config, "-o", tmp_path / "out.html", "--since", "1d")
    assert "Reset after a look" in (tmp_path / "out.html").read_text("utf-8")
    assert "inspector" in (tmp_path / "out.csv").read_text("utf-8")


def test_a_page_that_loses_the_console_stops_reassuring(page, room):
    """A script that never came, a closed connection or a silent one leaves nothing healthy."""
    state = Story().state()
    room.hear(state)
    page.route("**/console.js", lambda route: route.abort(), times=1)
    page.goto(room.url)
    assert "Healthy" not in page.locator("body").inner_text()
    page.clock.install()
    page.goto(room.url)
    expect(page.locator("#fleet")).to_contain_text("Healthy")
    room.stop()
    expect(page.locator("#lost")).to_be_visible()
    assert "Healthy" not in page.locator("body").text_content()
    room.start()
    room.hear(state)
    expect(page.locator("#fleet")).to_contain_text("Healthy")
    expect(page.locator("#lost")).to_be_hidden()

    with page.expect_request(room.base):
        page.route(room.base, lambda _never_answered: None)
    page.clock.fast_forward(6000)
    expect(page.locator("#lost")).to_be_visible()
    assert "Healthy" not in page.locator("body").text_content()


def test_text_stays_text_and_fits_a_phone(page, room, tmp_path):
    """Markup in any name or note is shown as typed, in pages, charts and the report."""
    story = Story()
    messages = [story.baseline(), story.state(reason=MARKUP), story.change(detail=MARKUP)]
    named = {"rms": {MARKUP: 1.0}, "probabilities": {MARKUP: 1.0}, "temperatures_c": {}}
    messages += [story.summary(**named) for _ in range(3)]
    said = dict.fromkeys(("explanation", "by", "note", "label"), MARKUP)
    messages += [story.alarm(**said, modes=story.modes(5))]
    room.hear(*messages, story.status(model=MARKUP), Story(MARKUP, "é/#+ &").state())
    write_report(messages, tmp_path / "report.html")

    page.set_viewport_size(PHONE)
    for url, charts in (
        (room.url, False),
        (f"{room.base}bridge?{BRIDGE}&period=all", True),
        ((tmp_path / "report.html").as_uri(), True),
        (f"{room.base}alarm?{ALARM}", False),
    ):
        page.goto(url)
        if charts:
            page.wait_for_selector("[data-drawn]")
            expect(page.locator(".legendtext").last).to_have_text(MARKUP)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("#injected, main img, .plot a").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    # Typing and focus survive an update, and an address typed in asks the gateway for nothing.
    page.get_by_label("Note").fill("half a sent")
    room.hear(story.alarm("escalated", severity="critical"))
    expect(page.locator("#audit")).to_contain_text("escalated")
    expect(page.get_by_label("Note")).to_be_focused()
    expect(page.get_by_label("Note")).to_have_value("half a sent")
    assert not room.wire.payloads(action="evidence")
    page.goto(room.url)
    page.get_by_role("link", name="é/#+ &").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"é/#+ & / {MARKUP}")
