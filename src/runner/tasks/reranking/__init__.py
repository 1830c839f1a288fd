"""A score for a query and a passage together, as a cross-encoder gives it."""
