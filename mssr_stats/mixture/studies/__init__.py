"""How well the criteria choose: simulation, resampling and cross-validation."""
