import pytest

from tests.console.browser import chromium
from tests.console.room import Room


@pytest.fixture
def room(broker, tmp_path):
    with Room(broker, tmp_path / "console") as room:
        yield room


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that must raise no error, and may load nothing from another machine."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", faults.append)
    local = ("http://127.0.0.1:", "file:", "data:", "blob:")
    page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    yield page
    page.close()
    assert not faults
