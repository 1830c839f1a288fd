# @package _global_
# As refit_float, then quantizes.
defaults:
  - refit_float
  - /algorithm/quantization@algorithm
