"""Seeded histories of work and faults on the lab, judged from outside the product."""
