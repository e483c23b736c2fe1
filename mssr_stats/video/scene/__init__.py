"""What a background model needs of its frames: one scale, one light and one view."""
