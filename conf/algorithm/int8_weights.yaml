# Every weight in 8 bits. Needs no data.
defaults:
  - weight_compression
  - _self_

weight_compression:
  mode: int8_asym
