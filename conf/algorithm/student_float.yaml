# @package _global_
# Distils into a narrow pretrained student, and prunes that to 1.9 times its own speed.
defaults:
  - /algorithm/refit_pruning@algorithm
  - /algorithm/distillation@algorithm
  - _self_

algorithm:
  refit_pruning:
    target_speedup: 1.9
    speedup_against: unpruned
    max_sparsity: 0.7
    refit_samples: 256
  distillation:
    student: auto

train:
  learning_rate: 3.0e-4
  auto_steps: 2400

export:
  min_length: auto
