"""An HTTP server for a saved model. It imports no torch."""
