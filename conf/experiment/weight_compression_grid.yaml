# @package _global_
# 40 jobs of int4 that share one export and one set of statistics. Its group sizes suit a tiny
# model, which model.id names. It is no product of lists, so each job has a line.
defaults:
  - override /model: opt
  - override /algorithm: int4_weights

similarity:
  enabled: false

benchmark:
  enabled: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algorithm.weight_compression: >-
        {awq:true,group_size:1,ratio:0.4,sensitivity_metric:hessian_input_activation,ignored_scopes:[]},
        {awq:true,group_size:1,ratio:0.4,sensitivity_metric:hessian_input_activation,ignored_scopes:[type:MatMul]},
        {awq:true,group_size:1,ratio:0.4,sensitivity_metric:max_activation_variance,ignored_scopes:[]},
        {awq:true,group_size:1,ratio:0.4,sensitivity_metric:max_activation_variance,ignored_scopes:[type:MatMul]},
        {awq:true,group_size:1,ratio:0.8,sensitivity_metric:hessian_input_activation,ignored_scopes:[]},
        {awq:true,group_size:1,ratio:0.8,sensitivity_metric:hessian_input_activation,ignored_scopes:[type:MatMul]},
        {awq:true,group_size:1,ratio:0.8,sensitivity_metric:max_activation_variance,ignored_scopes:[]},
        {awq:true,group_size:1,ratio:0.8,sensitivity_metric:max_activation_variance,ignored_scopes:[type:MatMul]},
        {awq:true,group_size:4,ratio:0.4,sensitivity_metric:hessian_input_activation,ignored_scopes:[]},
        {awq:true,group_size:4,ratio:0.4,sensitivity_metric:hessian_input_activation,ignored_scopes:[type:MatMul]},
        {awq:true,group_size:4,ratio:0.4,sensitivity_metric:max_activation_variance,ignored_scopes:[]},
        {awq:true,group_size:4,ratio:0.4,sensitivity_metric:max_activation_variance,ignored_scopes:[type:MatMul]},
        {awq:true,group_size:4,ratio:0.8,sensitivity_metric:hessian_input_activation,ignored_scopes:[]},
        {awq:true,group_size:4,ratio:0.8,sensitivity_metric:hessian_input_activation,ignored_scopes:[type:MatMul]},
        {awq:true,group_size:4,ratio:0.8,sensitivity_metric:max_activation_variance,ignored_scopes:[]},
        {awq:true,group_size:4,ratio:0.8,sensitivity_metric:max_activation_variance,ignored_scopes:[type:MatMul]},
        {awq:false,group_size:1,ratio:0.4,sensitivity_metric:hessian_input_activation,ignored_scopes:[]},
        {awq:false,group_size:1,ratio:0.4,sensitivity_metric:hessian_input_activation,ignored_scopes:[type:MatMul]},
        {awq:false,group_size:1,ratio:0.4,sensitivity_metric:max_activation_variance,ignored_scopes:[]},
        {awq:false,group_size:1,ratio:0.4,sensitivity_metric:max_activation_variance,ignored_scopes:[type:MatMul]},
        {awq:false,group_size:1,ratio:0.8,sensitivity_metric:hessian_input_activation,ignored_scopes:[]},
        {awq:false,group_size:1,ratio:0.8,sensitivity_metric:hessian_input_activation,ignored_scopes:[type:MatMul]},
        {awq:false,group_size:1,ratio:0.8,sensitivity_metric:max_activation_variance,ignored_scopes:[]},
        {awq:false,group_size:1,ratio:0.8,sensitivity_metric:max_activation_variance,ignored_scopes:[type:MatMul]},
        {awq:false,group_size:4,ratio:0.4,sensitivity_metric:hessian_input_activation,ignored_scopes:[]},
        {awq:false,group_size:4,ratio:0.4,sensitivity_metric:hessian_input_activation,ignored_scopes:[type:MatMul]},
        {awq:false,group_size:4,ratio:0.4,sensitivity_metric:max_activation_variance,ignored_scopes:[]},
        {awq:false,group_size:4,ratio:0.4,sensitivity_metric:max_activation_variance,ignored_scopes:[type:MatMul]},
        {awq:false,group_size:4,ratio:0.8,sensitivity_metric:hessian_input_activation,ignored_scopes:[]},
        {awq:false,group_size:4,ratio:0.8,sensitivity_metric:hessian_input_activation,ignored_scopes:[type:MatMul]},
        {awq:false,group_size:4,ratio:0.8,sensitivity_metric:max_activation_variance,ignored_scopes:[]},
        {awq:false,group_size:4,ratio:0.8,sensitivity_metric:max_activation_variance,ignored_scopes:[type:MatMul]},
        {awq:true,group_size:4,gptq:true,scale_estimation:true},
        {awq:true,group_size:4,gptq:true,scale_estimation:false},
        {awq:true,group_size:4,gptq:false,scale_estimation:true},
        {awq:true,group_size:4,gptq:false,scale_estimation:false},
        {awq:true,group_size:4,lora_correction:true,scale_estimation:true},
        {awq:true,group_size:4,lora_correction:true,scale_estimation:false},
        {awq:true,group_size:4,lora_correction:false,scale_estimation:true},
        {awq:true,group_size:4,lora_correction:false,scale_estimation:false}
