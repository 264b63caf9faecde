"""Folds, ablations, tuning, bulk prediction and the executors that run them."""
