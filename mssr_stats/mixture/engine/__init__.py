"""The EM engine: compiled kernels that run eight fits at once, and their Python face."""
