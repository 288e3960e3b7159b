"""The Chromium that is on PATH, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
# The address bar's pop-ups cost each new page a second of CPU. This list takes the place of
# Playwright's own, so it also names the features that would reach for the network.
UNUSED = ["WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "AimEnabled", "LensOverlay", "MediaRouter"]
UNUSED += ["NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch", "HttpsUpgrades"]
UNUSED += ["HttpsFirstBalancedModeAutoEnable", "DestroyProfileOnBrowserClose", "PaintHolding"]


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "install Chromium, as in: apt-get install chromium"
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        options = [*QUIET, f"--disable-features={','.join(UNUSED)}"]
        yield playwright.chromium.launch(executable_path=program, args=options)
