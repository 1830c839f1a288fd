name: deit3_small
id: timm/deit3_small_patch16_224.fb_in1k
source: timm
task: image_classification
