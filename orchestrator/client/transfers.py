from orchestrator.client.base import Base


class Transfers(Base):
    pass
