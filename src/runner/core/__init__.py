"""What every part of the package may use. It knows nothing of models or data."""
