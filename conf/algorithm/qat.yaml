qat:
  preset: mixed
  range_estimator: mean_minmax
  min_percentile: 0.01
  max_percentile: 99.99
  smooth_quant: false
  bias_correction: true
  overflow_fix: auto
  linear_as_convolution: auto
  float_attention: auto
  ignored_scopes: []
  start_epoch: 0.0
  calibration_samples: null
  quantize_inputs: true
  float_feature_encoder: true
  batchnorm_samples: 300
  activation_modes: []
  validate_scopes: true

# Declared so that Hydra accepts algorithm.KEY for algorithm.qat.KEY.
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
start_epoch: null
calibration_samples: null
quantize_inputs: null
float_feature_encoder: null
batchnorm_samples: null
activation_modes: null
validate_scopes: null
