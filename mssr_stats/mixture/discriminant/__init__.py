"""Known labels: discriminant analysis and semi-supervised fits, on the mixture engine."""
