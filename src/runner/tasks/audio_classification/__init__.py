"""One class for a clip, by a model that takes the waveform."""
