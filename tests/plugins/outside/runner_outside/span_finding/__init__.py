"""A task with two outputs for each token: where a phrase starts, and where it ends."""
