steps:
  - run: {name: smoke, command: [python3, job.py, "1"], env: {MODE: quick}, timeout: 1h}
  - sweep:
      name: divide
      command: [python3, job.py, "{n}"]
      parameters: {n: [0, 4]}
      minimize: loss
