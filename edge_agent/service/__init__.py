"""The running gateway: threads, watchdog, reload and local control."""
