# @package _global_
# As merge_refit_float, then quantizes.
defaults:
  - merge_refit_float
  - /algorithm/quantization@algorithm
