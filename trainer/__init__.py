"""Trains a DFlash drafter for a Hugging Face target. Run it as `python -m trainer`."""
