"""The engines that run a saved model."""
