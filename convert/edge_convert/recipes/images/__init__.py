"""The Z24 paper's method: an SST picture into an ImageNet backbone."""

from edge_convert.recipes.images.recipe import ImageRecipe

__all__ = ["ImageRecipe"]
