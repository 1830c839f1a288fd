# @package _global_
# Prunes to five times plain int8's speed, with distillation on extra text, then quantizes.
defaults:
  - /algorithm/refit_pruning@algorithm
  - /algorithm/distillation@algorithm
  - /algorithm/quantization@algorithm
  - _self_

algorithm:
  refit_pruning:
    target_speedup: 5
    speedup_against: unpruned
  distillation:
    spans_per_row: 6
    max_spans: 40000
    swapped_share: 0.4
