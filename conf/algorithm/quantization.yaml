quantization:
  preset: mixed
  range_estimator: mean_minmax
  smooth_quant: true
  bias_correction: true
  overflow_fix: auto
  linear_as_convolution: auto
  float_attention: auto

# Declared so that Hydra accepts algorithm.KEY for algorithm.quantization.KEY.
preset: null
range_estimator: null
smooth_quant: null
bias_correction: null
overflow_fix: null
linear_as_convolution: null
float_attention: null
