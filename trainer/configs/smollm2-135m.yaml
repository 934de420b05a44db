# Small enough for a CPU. Add data=FILE.
model: HuggingFaceTB/SmolLM2-135M-Instruct
regenerate: true
max_length: 1024
layers: 2
taps: [1, 8, 14, 20, 27]
block_size: 8
batch_size: 8
