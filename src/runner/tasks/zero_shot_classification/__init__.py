"""An NLI model as a classifier, and an ordinary classifier that is made from it."""
