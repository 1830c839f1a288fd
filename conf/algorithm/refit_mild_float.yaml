# @package _global_
# Prunes to 1.35 times the unpruned model's speed, but by at most 35%, with no training.
defaults:
  - /algorithm/refit_pruning@algorithm
  - _self_

algorithm:
  refit_pruning:
    target_speedup: 1.35
    speedup_against: unpruned
    max_sparsity: 0.35
