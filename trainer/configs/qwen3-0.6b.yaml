# The paper's recipe on a small target. Add data=FILE.
model: Qwen/Qwen3-0.6B
regenerate: true
batch_size: 16
pack_anchors: 1024
