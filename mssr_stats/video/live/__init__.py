"""Masks of a live feed: each frame is answered before the next is read."""
