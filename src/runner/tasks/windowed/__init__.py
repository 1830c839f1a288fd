"""What taggers and readers share: outputs for each token, over overlapping windows."""
