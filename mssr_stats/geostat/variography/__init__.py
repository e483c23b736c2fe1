"""Empirical variograms, and the fitting and selection of variogram models."""
