# @package _global_
# Searches for the fastest model within the gate. Add a model and data.
search:
  enabled: true

hydra:
  mode: MULTIRUN
