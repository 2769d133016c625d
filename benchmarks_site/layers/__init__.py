"""Explains where a model's time goes, layer by layer, and how two results differ."""
