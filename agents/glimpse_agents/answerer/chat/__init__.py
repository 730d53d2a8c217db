"""Inference with image-text-to-text models of transformers."""
