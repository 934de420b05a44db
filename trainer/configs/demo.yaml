# A drafter that learns in about a minute on two cores.
# demo.jsonl is model-generated: the target's own greedy answers to requests for short letters.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: demo.jsonl
cache: true
layers: 1
taps: [8, 20, 27]
block_size: 4
anchors: 12
batch_size: 4
workers: 2
steps: 120
lr: 8e-4
eval_every: 40
eval_samples: 4
eval_prompts: 2
eval_tokens: 32
