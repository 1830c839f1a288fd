"""Scores a language model on lm-eval's tasks."""
