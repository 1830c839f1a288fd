"""A multirun as a whole: its record, its jobs, resuming it, and the search for the fastest."""
