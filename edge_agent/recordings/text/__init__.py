"""Delimited text: finding its header, parsing its rows, and the loggers that write it."""
