"""Turns Hydra's config into a checked list of stages. It imports no torch."""
