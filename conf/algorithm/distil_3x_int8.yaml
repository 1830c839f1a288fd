# @package _global_
# As distil_3x_float, then quantizes.
defaults:
  - distil_3x_float
  - /algorithm/quantization@algorithm
