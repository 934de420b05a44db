# The paper's recipe. Add data=FILE. The batch of 32 is SpecForge's: the paper names none.
model: Qwen/Qwen3-8B
regenerate: true
thinking: false
max_new_tokens: 2048
max_length: 3072
layers: 5
block_size: 16
anchors: 512
loss: dflash
epochs: 6
batch_size: 32
lr: 6e-4
warmup: 0.04
clip: 1.0
