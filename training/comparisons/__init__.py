"""Variants of a recipe, compared over seeds."""
