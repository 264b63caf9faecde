"""Assembling a fit, the fitted model and its file format."""
