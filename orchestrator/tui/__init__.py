"""The dashboard. It only presents: all that it knows and does goes through `Client`."""
