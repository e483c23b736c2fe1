"""Distillation (Cristani et al., 2004): group frames by target, then super-resolve each target."""
