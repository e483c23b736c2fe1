"""How a sharp image becomes frames: the operator, the observed pixels and their tiles."""
