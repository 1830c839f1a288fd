# Gated: accept its terms on the hub, then run `hf auth login`. All 1.4 million images download.
id: ILSVRC/imagenet-1k
label_column: label
