# @package _global_
# As distil_1_5x_float, then quantizes.
defaults:
  - distil_1_5x_float
  - /algorithm/quantization@algorithm
