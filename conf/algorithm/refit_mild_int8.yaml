# @package _global_
# As refit_mild_float, then quantizes.
defaults:
  - refit_mild_float
  - /algorithm/quantization@algorithm
