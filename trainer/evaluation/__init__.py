"""How many of the drafter's proposals the target accepts."""
