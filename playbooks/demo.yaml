# Trains a small drafter for SmolLM2-135M on a CPU. `make demo` plays this on `local`.
steps:
  - train: {name: demo, config: demo}
