"""Makes a paho client from the settings: protocol, TLS and credentials."""

import os
import ssl
from pathlib import Path

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from edge_agent.errors import UserError
from edge_agent.settings.mqtt import MqttSettings

_MAX_PASSWORD_BYTES = 65535


def make_client(settings: MqttSettings, client_id: str, *, lasting: bool = False) -> mqtt.Client:
    """A client that is not connected yet. Reads the files afresh, so renewed ones are used."""
    version_5 = settings.protocol == "5"
    client = mqtt.Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        clean_session=None if version_5 else not lasting,
        protocol=mqtt.MQTTv5 if version_5 else mqtt.MQTTv311,
        reconnect_on_failure=False,
    )
    if settings.uses_tls:
        client.tls_set_context(_tls_context(settings))
    if settings.username:
        client.username_pw_set(settings.username, _password(settings))
    return client


def _credential(name: str) -> Path | None:
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return path if folder and (path := Path(folder, name)).exists() else None


def _password(settings: MqttSettings) -> str | None:
    path = settings.password_file or _credential("mqtt-password")
    if path is None:
        return None
    try:
        with path.open(encoding="utf-8-sig") as file:
            password = file.readline(_MAX_PASSWORD_BYTES + 1).rstrip("\n")
    except OSError as error:
        # Not the path: someone may have typed the password itself in its place.
        raise UserError(f"mqtt.password_file: cannot read the file: {error.strerror}") from None
    except UnicodeError:
        raise UserError("mqtt.password_file: not text; save it as UTF-8") from None
    if len(password.encode()) > _MAX_PASSWORD_BYTES:
        raise UserError("mqtt.password_file: too long; it should hold the password on one line")
    return password


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise UserError(f"mqtt.ca_file: {settings.ca_file}: {_unusable(error)}") from None
    if settings.cert_file:
        key_file = settings.key_file or _credential("mqtt-key")
        try:
            # Without a password here, OpenSSL would ask for an encrypted key's on the terminal.
            context.load_cert_chain(settings.cert_file, key_file, password="")
        except OSError as error:
            raise UserError(
                f"mqtt.cert_file, mqtt.key_file: {settings.cert_file} or its key: "
                f"{_unusable(error)}; they must be a pair, and the key unencrypted"
            ) from None
    return context


def _unusable(error: OSError) -> str:
    return "not a usable PEM file" if isinstance(error, ssl.SSLError) else str(error.strerror)


def explain(error: Exception, settings: MqttSettings) -> str:
    """Why a connection failed and what to do about it, in one line."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message}); check mqtt.ca_file, "
            "that mqtt.host is the name in the certificate, and this machine's clock"
        )
    if isinstance(error, ssl.SSLError | ConnectionResetError) and settings.uses_tls:
        return f"TLS failed ({error}); check that this port speaks TLS, and mqtt.cert_file"
    if isinstance(error, OSError):
        return f"{error.strerror or error}; check mqtt.host, mqtt.port and the network"
    return str(error) or type(error).__name__
