# @package _global_
# Prunes 75% with distillation.
defaults:
  - /algorithm/movement_sparsity@algorithm
  - /algorithm/distillation@algorithm
  - _self_

algorithm:
  movement_sparsity:
    target_sparsity: 0.75
