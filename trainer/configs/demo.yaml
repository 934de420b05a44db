# A drafter that learns in about a minute on two cores.
# demo.jsonl is model-generated: the target's own greedy answers to requests for short letters.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: demo.jsonl
layers: 1
taps: [8, 20, 27]
block_size: 4
anchors: 64
batch_size: 2
workers: 2
steps: 60
lr: 2e-3
warmup: 0.1
log_every: 5
eval_every: 20
eval_samples: 4
eval_prompts: 2
eval_tokens: 32
