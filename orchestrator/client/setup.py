from orchestrator.client.base import Base


class Setup(Base):
    pass
