"""The Kriging equations for a given covariance, with simulation and validation."""
