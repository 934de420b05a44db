"""Workers, optimiser, checkpoints and the loop that drives them."""
