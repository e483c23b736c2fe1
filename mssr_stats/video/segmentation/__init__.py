"""Masks of moving objects: each frame scored against the background of its window."""
