"""Any number of labels for a text, each with a logit of its own."""
