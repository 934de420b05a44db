# Run, and have the failure explained; edit, and play it again. The report says if the failure is still the same.
# For your own script: --set script=train.py
vars:
  script: playbooks/fx_race.py   # three threads die of a race in torch.compile, and the process exits 0
steps:
  - run: {name: debug, command: [python3, "{script}"], replace: true, stall_after: 2m, stop_on: stalled}
  - diagnose
