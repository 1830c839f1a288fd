# @package _global_
# Merges a vision transformer's tokens and prunes 30%, with no training.
defaults:
  - /algorithm/token_merging@algorithm
  - /algorithm/refit_pruning@algorithm
  - _self_
