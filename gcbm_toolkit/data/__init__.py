"""Readers, labels and splits."""
