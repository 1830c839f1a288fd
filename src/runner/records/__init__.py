"""The JSON files that describe a job, a sweep and a saved model."""
