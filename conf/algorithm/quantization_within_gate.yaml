# Returns layers to float until the tuning rows meet the gate's limit on the drop.
defaults:
  - quantization
  - _self_

quantization:
  max_drop: ${runner.lowest:${gate.max_quality_drop},${gate.max_accuracy_drop}}
