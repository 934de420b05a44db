"""The workings of `pull`, `push`, `checkout` and `diff`, loaded only when one is used."""
