# @package _global_
# Prunes to 1.5 times the unpruned model's speed, but by at most 45%, with no training.
defaults:
  - /algorithm/refit_pruning@algorithm
  - _self_

algorithm:
  refit_pruning:
    target_speedup: 1.5
    speedup_against: unpruned
    max_sparsity: 0.45
