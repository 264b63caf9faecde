"""Extractors, selectors and embedders."""
