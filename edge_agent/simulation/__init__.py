"""Simulated structures: the girder paper's specimen, and a road bridge under traffic."""

from edge_agent.simulation.bridge import Bridge
from edge_agent.simulation.girder import Girder
from edge_agent.simulation.story import simulate
from edge_agent.simulation.structure import Structure

__all__ = ["Bridge", "Girder", "Structure", "simulate"]
