# @package _global_
# Merges 30% of a vision transformer's tokens and prunes about half of its weights, with no training.
defaults:
  - /algorithm/token_merging@algorithm
  - /algorithm/refit_pruning@algorithm
  - _self_

algorithm:
  token_merging:
    token_reduction: 0.3
  refit_pruning:
    target_sparsity: 0.49
