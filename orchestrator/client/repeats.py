from orchestrator.client.runs import Runs


class Repeats(Runs):
    pass
