"""Background models: the mixture selected at each pixel, and the classical baselines."""
