"""Plugins from outside the package, which the tests install."""
