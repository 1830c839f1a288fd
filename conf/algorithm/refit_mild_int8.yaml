# @package _global_
# Prunes to 1.35 times plain int8's speed, but by at most 35%, with no training, then quantizes.
defaults:
  - /algorithm/refit_pruning@algorithm
  - /algorithm/quantization@algorithm
  - _self_

algorithm:
  refit_pruning:
    target_speedup: 1.35
    speedup_against: unpruned
    max_sparsity: 0.35
