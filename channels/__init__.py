"""The wireless channel: power, fading, noise, equalisation and transmission schemes."""
