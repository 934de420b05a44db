# Where runs go. As it stands, that is this machine.
# `orchestrator init root@pve1.example` finds a node's containers and adds them here.
# Every key is described in docs/first-node.md.
default: local

# nodes:
#   pve1:
#     host: pve1.example            # or an alias from ~/.ssh/config
#     user: root                    # anyone else reaches pct through `sudo -n`
#
# targets:
#   gpu-a:
#     node: pve1
#     vmid: 200                     # without it, the node itself: a VM or any SSH machine
#     venv: /root/venv              # or conda: NAME
#     env: {HF_HOME: /data/hf}
#     links: {data: /mnt/datasets}  # appears in every run's working folder
#     runs_dir: /mnt/fast/runs      # where working folders and outputs go
#     default_gpus: 3
#     groups: [nightly]
#
# notify: {url: "https://ntfy.example/lab", events: [failed, alert, sweep-finished]}
