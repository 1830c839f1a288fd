quantization:
  preset: mixed
  overflow_fix: auto
  range_estimator: mean_minmax
  smooth_quant: true
  bias_correction: true

# Declared so that Hydra accepts algorithm.KEY for algorithm.quantization.KEY.
preset: null
overflow_fix: null
range_estimator: null
smooth_quant: null
bias_correction: null
