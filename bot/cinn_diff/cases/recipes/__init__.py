"""The recipes, one module for each family of ops. `table.py` says what a recipe is."""

from . import elementwise, images, indexing, layout, linear, losses, norms, reductions  # noqa: F401
from .table import RECIPES, Family, Recipe

__all__ = ["RECIPES", "Family", "Recipe"]
