# @package _global_
# Merges tokens, with no training.
defaults:
  - /algorithm/token_merging@algorithm
  - _self_
