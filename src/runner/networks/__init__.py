"""What compression does to a torch network: cuts, masks, quantizers, and storing it."""
