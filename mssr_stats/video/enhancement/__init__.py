"""Sharper pictures of a video's moving objects and its background (section 5.5)."""
