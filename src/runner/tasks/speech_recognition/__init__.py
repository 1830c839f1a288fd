"""Whisper: clips into transcripts."""
