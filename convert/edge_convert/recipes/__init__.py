"""Recipes: each chooses windows and features, and fits a network to them."""

import importlib
from typing import TYPE_CHECKING

from edge_agent.errors import UserError

if TYPE_CHECKING:
    from edge_convert.recipes.contract import Recipe

RECIPES = {
    "spectral": "spectral.SpectralRecipe",
    "fft-cnn": "paper.PaperRecipe",
    "fft-ann": "paper.PaperRecipe",
    "time-cnn": "paper.PaperRecipe",
    "time-ann": "paper.PaperRecipe",
    "sst-mobilenet": "images.ImageRecipe",
    "sst-resnet50": "images.ImageRecipe",
    "sst-densenet121": "images.ImageRecipe",
}


def find_recipe(name: str) -> "Recipe":
    name = name.strip().lower()
    if name not in RECIPES:
        raise UserError(f"there is no recipe {name!r}; use one of {', '.join(RECIPES)}")
    module, kind = RECIPES[name].split(".")
    recipe: Recipe = getattr(importlib.import_module(f"{__name__}.{module}"), kind)(name)
    return recipe
