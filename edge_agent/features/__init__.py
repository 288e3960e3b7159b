"""Spectra, SST images and modes: arrays in, arrays out."""

from edge_agent.features.sst import SstImage

__all__ = ["SstImage"]
