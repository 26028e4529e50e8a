"""Chooses the next job from the sweep state. It imports neither Ray nor PyTorch."""
