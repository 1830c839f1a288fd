# Gated: accept its terms on the hub, then run `hf auth login`. It is about 170 GB.
id: ILSVRC/imagenet-1k
label_column: label
