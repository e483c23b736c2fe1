"""Aligning frames: motion models, registration, optical flow and interpolation."""
