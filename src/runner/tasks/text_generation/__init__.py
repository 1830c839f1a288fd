"""Causal language models: perplexity on windows of a text, and answers to prompts."""
