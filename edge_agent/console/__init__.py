"""The control room's page and the reports. Both know a gateway only by its messages."""
