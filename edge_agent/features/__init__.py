"""Spectra, SST images and modes: arrays in, arrays out."""
