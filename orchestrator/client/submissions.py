"""Hands a submission to a node exactly once."""

from __future__ import annotations

from typing import Any

from orchestrator.client.deploys import Deploys
from orchestrator.client.drafts import Drafts
from orchestrator.client.links import Outage, patience
from orchestrator.client.routing import Routing
from orchestrator.client.snapshot.scan import Snapshot
from orchestrator.config.inventory import LOCAL, Target
from orchestrator.protocol.batches import Private, Submission
from orchestrator.protocol.errors import (
    ConnectionLost,
    OrchestratorError,
    SnapshotIncomplete,
    Unreachable,
    UsageError,
)
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.parallel import each
from orchestrator.protocol.records import snapshots_in

_LAUNCH_PATIENCE_SECONDS = 60.0


class LaunchUnknown(OrchestratorError):
    """The request left, and no answer came. The run has started once, or not at all."""

    def __init__(self, run_id: str, cause: str) -> None:
        super().__init__(
            f"{cause} It is not known whether {run_id} was started.",
            f"Before you launch again, look: orchestrator show {run_id}",
        )
        self.run_id = run_id


class Detached(KeyboardInterrupt):
    """Ctrl-C came after the request had left. Whatever it started goes on."""

    def __init__(self, run_id: str, *, confirmed: bool, resume: str = "logs -f") -> None:
        super().__init__(run_id)
        self.run_id = run_id
        self.confirmed = confirmed
        self.resume = resume  # the command that picks it up again


class Submissions(Deploys, Drafts, Routing):
    def _send_all(
        self, targets: list[Target], snapshots: list[Snapshot], *, guess: bool = True
    ) -> list[Target]:
        """Returns the targets that now have the code. A group goes on without members that are down."""
        distinct = self._distinct(targets)
        outcomes = each(
            lambda target: [self._send(target, snapshot, guess=guess) for snapshot in snapshots], distinct
        )
        failures = {
            self._site(t): found
            for t, found in zip(distinct, outcomes, strict=True)
            if isinstance(found, OrchestratorError)
        }
        for failure in failures.values():
            if len(failures) == len(distinct) or not isinstance(failure, Unreachable):
                raise failure
            self.reporter.notice(f"{failure.message} Going on without it.")
        return [target for target in targets if self._site(target) not in failures]

    def _private(self, node: str, submission: Submission) -> Private | None:
        """The submission's secrets. Its records get only the name of the file that will hold them."""
        records = [step["record"] for step in submission["steps"]]
        secrets = self._secret_values([name for record in records for name in record["job"]["secrets"]])
        if not secrets and node != LOCAL:
            return None
        for record in records:
            record["private"] = records[0]["id"]
        return Private(secrets=secrets, ambient=self._ambient(node))

    def _restrict(self, submission: Submission, targets: list[Target]) -> None:
        names = {target["place"]["target"] for target in targets}
        for step in submission["steps"]:
            places = step["record"]["places"]
            step["record"]["places"] = [place for place in places if place["target"] in names]
            if not step["record"]["places"]:
                raise Unreachable(
                    f"{places[0]['target']} is down, and a step needs it.", "Start it, then try again."
                )

    def _submit(
        self, targets: list[Target], submission: Submission, snapshots: list[Snapshot], follow: bool = False
    ) -> Reply:
        """Deploys to one node's targets and submits. A small edit travels inside the submission itself.

        With no `snapshots`, it raises SnapshotIncomplete unless the target has the code already.
        """
        node = targets[0]["node"]
        args: dict[str, Any] = {
            "submission": submission,
            "private": self._private(node, submission),
            "webhook": self.inventory["notify"],
            "follow": follow,
        }
        if not snapshots:
            job = submission["steps"][0]["record"]["job"]
            commit = [[name, None] for name in snapshots_in(job)]
            args["upload"] = {"sizes": [], "compressed": False, "commit": commit}
            return self._hand_over(node, args, b"", snapshots, targets[0])
        small = self._guess(targets[0], snapshots) if len(self._distinct(targets)) == 1 else None
        reply = None
        try:
            if small:
                reply = self._hand_over(node, {**args, "upload": small[0]}, small[1], snapshots, targets[0])
        except SnapshotIncomplete:
            pass
        if reply is None:
            targets = self._send_all(targets, snapshots, guess=not small)
            self._restrict(submission, targets)
            reply = self._hand_over(node, args, b"", snapshots, targets[0])
        return reply

    def _hand_over(
        self, node: str, args: dict[str, Any], payload: bytes, snapshots: list[Snapshot], target: Target
    ) -> Reply:
        """The ids are ours, so asking again after a lost reply cannot start anything twice."""
        submission: Submission = args["submission"]
        label = (submission["playbook"] or submission["steps"][0]["record"])["id"]
        self._links.peer(node)  # a failure up to here is certain to have started nothing
        outage = Outage(self.reporter, patience(_LAUNCH_PATIENCE_SECONDS))

        def remember() -> None:
            # While the request travels. If it is lost, the next guess fails and everything is compared.
            for snapshot in snapshots:
                self._note_sent(target, snapshot)
                snapshot.memory.save()

        try:
            while True:
                try:
                    reply = self._links.call_once(node, "runs.submit", args, payload, meanwhile=remember)
                    outage.end()
                    return reply
                except Unreachable as error:
                    if not outage.ongoing and not isinstance(error, ConnectionLost):
                        raise
                    try:
                        outage.bear(error)
                    except Unreachable:
                        raise LaunchUnknown(label, error.message) from None
                except OrchestratorError as error:
                    # Only the node's own refusal shows that the first try did not get through either.
                    if outage.ongoing and not isinstance(error, SnapshotIncomplete | UsageError):
                        raise LaunchUnknown(label, error.message) from None
                    raise
        except KeyboardInterrupt:
            raise Detached(label, confirmed=False) from None
