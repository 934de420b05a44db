"""Messages to a webhook. They wait in an outbox, so a dead webhook delays nothing, and hold no log text."""

from __future__ import annotations

import contextlib
import json
import re
import time
from typing import Any

from orchestrator.agent.node.state import NodeState
from orchestrator.protocol.batches import Event, Webhook
from orchestrator.protocol.files import read_json, remove, write_json
from orchestrator.protocol.records import Identity, Record, place_of, state_of
from orchestrator.protocol.trees import digest

_RETRY_SECONDS = (1, 5, 30, 120, 600)


def register(state: NodeState, webhook: Webhook) -> str:
    """An address is often a secret, so records name this private file instead."""
    name = digest(json.dumps(webhook, sort_keys=True).encode())
    if read_json(f"{state.webhooks}/{name}.json") != webhook:
        write_json(f"{state.webhooks}/{name}.json", webhook)
    return name


def post(state: NodeState, webhook: str | None, event: Event, key: str, text: str, /, **fields: Any) -> None:
    address = read_json(f"{state.webhooks}/{webhook}.json") if webhook else None
    if address and event in address["events"]:
        with contextlib.suppress(OSError):
            message = {"event": event, "text": text, **fields}
            write_json(f"{state.outbox}/{key}-{event}.json", {"webhook": webhook, "message": message})


def title(item: Identity) -> str:
    return f"{item['name']} ({item['id']})" if item["name"] else item["id"]


def _subject(record: Record) -> str:
    return f"{record['owner']}'s run {title(record)} on {place_of(record)['target']}"


def _about(record: Record) -> dict[str, Any]:
    return {
        "id": record["id"],
        "name": record["name"],
        "owner": record["owner"],
        "target": place_of(record)["target"],
    }


def of_alert(state: NodeState, record: Record, kind: str) -> None:
    if not record["trial"] or kind == "disk-low":  # a sweep deals with its trials, and reports once
        text = f"{_subject(record)} raised an alert: {kind}."
        post(state, record["webhook"], "alert", f"{record['id']}-{kind}", text, alert=kind, **_about(record))


def of_ending(state: NodeState, record: Record) -> None:
    status, outcome = record["status"], state_of(record)
    by_request = outcome == "stopped" and (record["stop"] or not (status and status["started"]))
    if record["trial"] or not status or by_request:
        return
    kind = record["verdict"]["kind"] if record["verdict"] else None
    kind = kind if kind and re.fullmatch("[a-z-]+", kind) else None
    said = {"lost": "was lost", "stopped": "was stopped automatically"}.get(outcome, outcome)
    # Of a stop's reason only the first word, which is ours: a timeout, or the kind of an alert.
    reason = re.match(r"timeout|thread-died|stalled|nan-loss|disk-low", status["stop_reason"] or "")
    if outcome == "failed":
        said += f" with status {status['exit_code']}"
    elif reason:
        said += f" ({reason[0]})"
    text = f"{_subject(record)} {said}: {kind}." if kind else f"{_subject(record)} {said}."
    event: Event = "succeeded" if outcome == "succeeded" else "failed"
    fields = {"state": outcome, "exit_code": status["exit_code"], "diagnosis": kind, **_about(record)}
    post(state, record["webhook"], event, record["id"], text, **fields)


def _body(style: str, message: dict[str, Any]) -> tuple[bytes, str]:
    text = message["text"]
    if style == "ntfy":
        return text.encode(errors="replace"), "text/plain; charset=utf-8"
    documents = {
        # Escaped or disarmed, so that a run's name cannot become a link or ping a channel.
        "slack": {
            "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
            "mrkdwn": False,
        },
        "discord": {
            "content": re.sub(r"([\\*_~`|\[\]<>#])", r"\\\1", text)[:2000],
            "allowed_mentions": {"parse": []},
        },
    }
    return json.dumps(documents.get(style, message)).encode(), "application/json"


def _send(webhook: Webhook, message: dict[str, Any]) -> None:
    import base64
    import urllib.parse
    import urllib.request

    body, content_type = _body(webhook["format"], message)
    # Discord refuses urllib's own User-Agent.
    headers = {"Content-Type": content_type, "User-Agent": "pct-orchestrator"}
    address = urllib.parse.urlsplit(webhook["url"])
    login, _, host = address.netloc.rpartition("@")
    if login:
        headers["Authorization"] = "Basic " + base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
    request = urllib.request.Request(address._replace(netloc=host).geturl(), body, headers)
    urllib.request.urlopen(request, timeout=10).close()


def deliver(state: NodeState, name: str) -> str | None:
    """Tries for about a quarter of an hour. Returns why it gave up, in words that leave the address out."""
    import http.client

    letter, problem = read_json(f"{state.outbox}/{name}"), None
    webhook = letter and read_json(f"{state.webhooks}/{letter['webhook']}.json")
    for pause in (0, *_RETRY_SECONDS) if webhook else ():
        time.sleep(pause)
        try:
            _send(webhook, letter["message"])
            problem = None
            break
        except (OSError, ValueError, http.client.HTTPException) as error:
            problem = f"the webhook did not take {name}: {getattr(error, 'code', type(error).__name__)}"
    remove(f"{state.outbox}/{name}")
    return problem
