"""What the algorithms that quantize activations to int8 share."""
