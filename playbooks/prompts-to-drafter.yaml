# From a file of prompts to a drafter on this machine. The log ends with the vLLM and SGLang commands that serve it.
#   orchestrator play playbooks/prompts-to-drafter.yaml --set config=qwen3-8b --set data=/data/prompts.jsonl
vars:
  config: qwen3-0.6b
  data: prompts.jsonl
steps:
  - train:
      name: drafter
      config: "{config}"
      settings: {data: "{data}"}
      gpus: all
      retries: 2                  # each attempt goes on from the last checkpoint
      stop_on: [stalled, thread-died]
  - pull: {path: output/drafter, output: .}
