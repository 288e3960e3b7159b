"""Loggers' files as blocks: one reader to a format, all giving one ``Recording`` type."""

from edge_agent.recordings.playlist import Playlist
from edge_agent.recordings.selection import Selection

__all__ = ["Playlist", "Selection"]
