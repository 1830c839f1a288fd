"""What the tasks share whose model has a head, and whose rows have a label."""
