from orchestrator.client.deploys import Deploys


class Environments(Deploys):
    pass
