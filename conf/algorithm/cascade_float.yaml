# @package _global_
# A look-up student answers the rows that it is sure of, and the whole model the rest.
defaults:
  - /algorithm/cascade@algorithm
  - _self_
