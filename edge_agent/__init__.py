"""A daemon for sensor gateways on bridges: vibration in, damage alarms out over MQTT."""

__version__ = "0.1.0"
