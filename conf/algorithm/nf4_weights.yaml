# 4-bit NormalFloat by plain rounding. Needs no data.
defaults:
  - weight_compression
  - _self_

weight_compression:
  mode: nf4
