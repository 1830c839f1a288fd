# @package _global_
# Distils an image classifier into a small pretrained student.
defaults:
  - /algorithm/distillation@algorithm
  - _self_

algorithm:
  distillation:
    student: auto

train:
  epochs: 3
  batch_size: 8
  learning_rate: 3.0e-5
  eval_rows: 100
