"""The link to the broker: connecting, ordering what is sent, and screening commands."""
