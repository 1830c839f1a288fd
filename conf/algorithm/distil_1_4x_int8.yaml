# @package _global_
# Prunes to over 1.4 times plain int8's speed, distils and quantizes. It is made for long rows.
defaults:
  - /algorithm/refit_pruning@algorithm
  - /algorithm/distillation@algorithm
  - /algorithm/quantization@algorithm
  - _self_

algorithm:
  refit_pruning:
    target_speedup: 1.48
    speedup_against: unpruned
    refit_samples: 192
    cuts: 3
  distillation:
    hidden_layers: 3

train:
  batch_size: 16
  learning_rate: 1.0e-4
