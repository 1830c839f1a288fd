# @package _global_
# Merges a vision transformer's tokens, with no training.
defaults:
  - /algorithm/token_merging@algorithm
  - _self_
