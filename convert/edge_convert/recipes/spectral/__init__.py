"""The default recipe: linear discriminants on the spectral features, then a small network."""

from edge_convert.recipes.spectral.recipe import SpectralRecipe

__all__ = ["SpectralRecipe"]
