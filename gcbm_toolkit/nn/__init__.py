"""Backbones, the networks built on them, and their training."""
