"""Latent class studies: how many classes, how well rows are assigned, and what goes with them."""
