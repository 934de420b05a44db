"""Search an environment's installed Python sources without importing them."""
