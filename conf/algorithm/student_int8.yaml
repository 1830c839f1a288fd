# @package _global_
# As student_float, then quantizes.
defaults:
  - student_float
  - /algorithm/quantization@algorithm
