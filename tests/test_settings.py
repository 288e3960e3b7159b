import re
from typing import get_args

import pytest

from edge_agent.errors import UserError
from edge_agent.section import Section
from edge_agent.settings import Settings, load_settings
from tests.support import ROOT

EXAMPLE = (ROOT / "config.example.yaml").read_text()
LEAST = "site: s\ngateway: g\n"


def load(tmp_path, text):
    (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(tmp_path / "c.yaml")


def uncommented(text):
    return re.sub(r"(?m)^( *)#(?! \S)", r"\1", text)


def keys(annotation):
    if (
        isinstance(annotation, type)
        and not get_args(annotation)
        and issubclass(annotation, Section)
    ):
        fields = annotation.model_fields
        return set(fields).union(*(keys(field.annotation) for field in fields.values()))
    return set().union(*map(keys, get_args(annotation)))


def test_the_example_loads_and_shows_the_true_defaults(tmp_path):
    """As shipped it loads, and with every key switched on, each default is the code's."""
    shipped = load(tmp_path, EXAMPLE)
    switched_on = load(tmp_path, uncommented(EXAMPLE.split("#source:")[0]))
    for name in ("classifier", "modes", "sensors", "impact", "alarms", "storage", "accelerator"):
        shown = vars(getattr(switched_on, name))
        for key, default in vars(getattr(shipped, name)).items():
            assert default in (None, shown[key]), key
    assert switched_on.model == tmp_path / "girder.bundle"


def test_the_example_has_every_source_and_every_key(tmp_path):
    """Each of its other sources loads too, and no setting goes unmentioned."""
    others = [uncommented(f"#source:{text}") for text in EXAMPLE.split("#source:")[1:]]
    types = {load(tmp_path, LEAST + text).source.type for text in others}
    assert types >= {"replay", "folder", "ni", "mcc"}
    assert keys(Settings) - set(re.findall(r"(\w+):", EXAMPLE)) == set()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEAST + "mqtt: {hots: a}", "mqtt.hots: unknown key; did you mean 'host'?"),
        (LEAST + "mqtt: {port: 70000}", "mqtt.port: 70000 is not allowed; it should be less than"),
        (LEAST + "limits: [{channel: a, above: {warning: off}}]", "above.warning: 'off' is not"),
        (LEAST + "source: {type: simulator, start: 2025-15-01}", "source.start: '2025-15-01' is"),
        (LEAST + "detectors: [{use: './scour.py:Watch'}]", "write module:Class, with no folder"),
        (LEAST + "source: {type: custom, use: json}", "that is a module; name its class too"),
        (LEAST + "modes:\n  foo:", "modes.foo: unknown key"),
        (LEAST + "structure: {sensors: {'CH:1': {xm: 1}}}", "CH:1.xm: unknown key"),
        (LEAST + "mqtt: localhost", "mqtt: should be a section"),
        (LEAST + "source: {type: usb}", "source.type: 'usb' is not one of 'ni'"),
        (LEAST + "source: {type: replay, file: [a]}", "source.file: unknown key; did you mean"),
        (LEAST + "source: {type: replay, files: [a], speed: .nan}", "source.speed: '.nan'"),
        (LEAST + "site: t", "line 3: not valid YAML: 'site' is given twice"),
        (LEAST + "mqtt:\n\thost: a", "line 4: not valid YAML"),
        ("Site: s\ngateway: g", "Site: unknown key; did you mean 'site'?"),
        ("site: s", "gateway: missing"),
        ("", "holds no settings"),
        (b"site: \xff", "save it as UTF-8"),
        ("site: " + "[" * 5000, "not a settings file"),
        ("#" * 1_000_001, "not a settings file"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_mistake_names_the_key_and_the_fix(tmp_path, text, message):
    """Whatever is wrong with the file is one line that says where."""
    with pytest.raises(UserError, match=re.escape(message)) as raised:
        load(tmp_path, text)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        *("mqtt: {password: hunter2}", "mqtt: {password: 'hunter2}", "mqtt: {host: a:hunter2@b}"),
        *("mqtt: {password: !hunter2 }", "mqtt: {password: *hunter2 }"),
        *("mqtt: {port: 'mqtt://a:hunter2@b'}", "mqtt:\n  mqtt://a:hunter2@b: 1"),
        "source: {type: 'tcp://a:hunter2@b'}",
        "mqtt: {cert_file: '-----BEGIN PRIVATE KEY----- hunter2'}",
    ],
)
def test_a_password_never_reaches_an_error(tmp_path, text):
    """A secret typed in the wrong place is not repeated back into a log or an alarm."""
    with pytest.raises(UserError) as raised:
        load(tmp_path, LEAST + text)
    assert "hunter2" not in str(raised.value)


def test_names_stay_as_they_were_typed(tmp_path):
    """YAML's ideas about numbers change neither a name nor a port."""
    settings = load(tmp_path, "site: 010\ngateway: 1.10\nmqtt: {port: 01777}\nmodel: ~nobody0/m")
    assert (settings.site, settings.gateway, settings.mqtt.port) == ("010", "1.10", 1777)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    """A byte-order mark, CRLF and UTF-16 change nothing."""
    windows = EXAMPLE.replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert load(tmp_path, windows.encode(encoding)) == load(tmp_path, EXAMPLE)


@pytest.mark.parametrize("typed", ["password:hunter2", "password: hun,ter2"])
def test_a_password_that_is_read_as_a_key_is_not_quoted(tmp_path, typed):
    with pytest.raises(UserError, match="did you mean 'password_file'") as raised:
        load(tmp_path, LEAST + f"mqtt: {{username: a, {typed}}}")
    assert "ter2" not in str(raised.value)


def test_a_word_that_yaml_takes_for_a_switch_is_read_by_its_setting(tmp_path):
    settings = load(tmp_path, "site: NO\ngateway: g\nimpact: {enabled: Off}\nmqtt: {tls: TRUE}")
    assert (settings.site, settings.impact.enabled, settings.mqtt.tls) == ("NO", False, True)


@pytest.mark.parametrize("start", ["2025-01-05T09:00:00Z", "2025-1-5 10:00:00 +01"])
def test_a_time_may_be_written_in_any_way_that_yaml_knows(tmp_path, start):
    source = load(tmp_path, LEAST + f"source:\n  type: simulator\n  start: {start}").source
    assert source.start.timestamp() == 1_736_067_600
