"""The two ends of `pull` and `push`. Either may be on the laptop, with the other in a container."""
