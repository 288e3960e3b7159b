"""The link to the broker: connecting, and screening the commands that come over it."""
