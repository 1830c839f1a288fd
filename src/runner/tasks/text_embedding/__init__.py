"""A vector for each text, as a sentence-transformers model gives it."""
