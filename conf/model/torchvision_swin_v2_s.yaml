name: torchvision_swin_v2_s
id: torchvision/swin_v2_s
source: torchvision
task: image_classification
