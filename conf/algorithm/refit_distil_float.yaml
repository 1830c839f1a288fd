# @package _global_
# Prunes to 3 times the unpruned model's speed and by at least 80%, with distillation.
defaults:
  - /algorithm/refit_pruning@algorithm
  - /algorithm/distillation@algorithm
  - _self_

algorithm:
  refit_pruning:
    target_speedup: 3
    speedup_against: unpruned
    min_sparsity: 0.8
