from orchestrator.client.sweeps import Sweeps


class Playbooks(Sweeps):
    pass
