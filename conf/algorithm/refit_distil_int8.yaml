# @package _global_
# Prunes to 3 times plain int8's speed and by at least 80%, with distillation, then quantizes.
defaults:
  - /algorithm/refit_pruning@algorithm
  - /algorithm/distillation@algorithm
  - /algorithm/quantization@algorithm
  - _self_

algorithm:
  refit_pruning:
    target_speedup: 3
    speedup_against: unpruned
    min_sparsity: 0.8
