# @package _global_
# As refit_distil_float, then quantizes.
defaults:
  - refit_distil_float
  - /algorithm/quantization@algorithm
