quantization:
  preset: mixed
  range_estimator: mean_minmax
  min_percentile: 0.01
  max_percentile: 99.99
  smooth_quant: true
  bias_correction: true
  overflow_fix: auto
  linear_as_convolution: auto
  float_attention: auto
  ignored_scopes: []
  batchnorm_samples: 0
  max_drop: null
  tuning_samples: 300
  embedding_bits: 8

# Declared so that Hydra accepts algorithm.KEY for algorithm.quantization.KEY.
preset: null
range_estimator: null
min_percentile: null
max_percentile: null
smooth_quant: null
bias_correction: null
overflow_fix: null
linear_as_convolution: null
float_attention: null
ignored_scopes: null
batchnorm_samples: null
max_drop: null
tuning_samples: null
embedding_bits: null
