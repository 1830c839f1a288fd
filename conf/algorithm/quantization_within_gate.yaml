# Returns layers to float until the tuning rows meet gate.max_accuracy_drop.
defaults:
  - quantization
  - _self_

quantization:
  max_drop: ${gate.max_accuracy_drop}
