# @package _global_
# Prunes to over 3 times the unpruned model's speed, with distillation.
defaults:
  - /algorithm/refit_pruning@algorithm
  - /algorithm/distillation@algorithm
  - _self_

algorithm:
  refit_pruning:
    target_speedup: 3.2
    speedup_against: unpruned
    refit_samples: 256
    cuts: 4
  distillation:
    hidden_layers: 2
    spans_per_row: 3

train:
  learning_rate: 8.0e-4
  rate_for_width: 384
