"""The settings that a study spans, those that are allowed, and how to draw them."""
