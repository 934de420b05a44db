"""From a file of conversations to tokens on disk."""
