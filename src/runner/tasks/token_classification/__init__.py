"""A tag for each word, from which entities follow."""
