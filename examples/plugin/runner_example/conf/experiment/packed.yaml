# @package _global_
defaults:
  - override /algorithm: small_weights
  - override /backend: torch

stages: [archive]
