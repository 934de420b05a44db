from orchestrator.client.base import Base


class Cleanup(Base):
    pass
