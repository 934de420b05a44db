# A short check that the trainer starts, then a grid that frees the GPUs by morning.
#   orchestrator play playbooks/nightly-sweep.yaml --detach --set data=/data/chat.jsonl
#   orchestrator schedule add playbooks/nightly-sweep.yaml --cron '0 22 * * mon-fri' --set data=/data/chat.jsonl
vars:
  model: Qwen/Qwen3-0.6B
  data: chat.jsonl                # conversations that already have the model's answers
  steps: 2000
steps:
  - train:
      name: smoke
      settings: {model: "{model}", data: "{data}", steps: 2, stage: fit}
  - sweep:
      name: lr
      train:
        settings: {model: "{model}", data: "{data}", steps: "{steps}", stage: "fit,export"}
      parameters: {lr: [1e-4, 3e-4, 6e-4], layers: [3, 5]}
      maximize: tau
      until: "07:00"
