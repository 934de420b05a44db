"""Schedules and notifications."""

import http.server
import json
import threading

import pytest

from tests.researcher import until


@pytest.fixture
def webhook():
    received = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            refuse = self.path == "/flaky" and not received
            received.append(body)
            self.send_response(503 if refuse else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def notify(person, **keys):
    person.inventory["notify"] = keys
    person.save_inventory()


def fire(lab):
    """Runs the crontab's command now, as cron would."""
    (line,) = [line for line in lab.on_node("crontab -l").stdout.splitlines() if "pct-orchestrator" in line]
    lab.on_node(line.split(" ", 5)[5])


def test_real_cron_fires_the_pinned_plan(orch, lab):
    lab.on_node(
        "mkdir '/srv/100% home' -p && sed -i 's|:/root:|:/srv/100% home:|' /etc/passwd && cp -r "
        "/root/.ssh '/srv/100% home/'"
    )
    orch.write("word", "pinned")
    orch.write("night.yaml", "- run: [sh, -c, 'cat word > /tmp/fired']")
    added = orch("schedule", "add", "night.yaml", "--cron", "* * * * *").stdout
    assert orch.json("deploy")["snapshot"][:12] in added and "UTC" in added
    orch.write("word", "edited")
    orch("deploy")
    orch("disconnect")
    lab.start_cron()
    fired = lab.container_path(200, "/tmp/fired")
    assert until(lambda: fired.exists() and fired.read_text(), seconds=90) == "pinned"


def test_a_firing_is_skipped_while_the_last_is_unfinished_and_rm_leaves_nothing(orch, lab):
    lab.on_node("echo '0 0 1 1 * echo theirs' | crontab -")
    orch.write("night.yaml", "- run: {command: [sh, -c, 'echo ${#TOKEN}; sleep 100'], secret: TOKEN}")
    orch("schedule", "add", "night.yaml", "--cron", "@yearly", env={"TOKEN": "replaced by the next"})
    orch("schedule", "add", "night.yaml", "--cron", "0 3 29 FEB mon-fri", env={"TOKEN": "12345"})
    fire(lab)
    fire(lab)
    (schedule,) = orch.json("schedule", "ls")
    assert "skipped" in schedule["last_note"] and len(orch.json("ps", "--all")) == 1
    orch.await_output("last", "5")
    orch("stop", schedule["last"])
    fire(lab)
    assert [run["state"] for run in orch.json("ps", "--all")] == ["stopped", "running"]
    orch("schedule", "rm", "night")
    assert lab.on_node("crontab -l").stdout == "0 0 1 1 * echo theirs\n"
    assert (
        lab.on_node(
            "find /run/lock/pct-orchestrator-secrets-0 /root/.local/state/*/node-*/schedules -type f"
        ).stdout
        == ""
    )


def test_a_schedule_that_cannot_start_says_so(orch, lab, webhook):
    notify(orch, url=webhook[0])
    orch.write("night.yaml", "- run: 'true'")
    assert "cron minute" in orch("schedule", "add", "night.yaml", "--cron", "61 * * * *", status=2).stderr
    orch("schedule", "add", "night.yaml", "--cron", "@yearly")
    lab.stop_container(200)
    fire(lab)
    assert "could not start" in until(lambda: webhook[1])[0]
    assert "is stopped" in orch.json("schedule", "ls")[0]["last_note"]


def test_the_node_reports_a_failure_with_its_kind_and_no_log_text(orch, lab, webhook):
    url, received = webhook
    notify(orch, url=f"{url}/flaky")
    orch.sh("true")
    run = orch.submit("sleep 1; python3 -c 'import confidential_module'")
    orch("disconnect")
    until(lambda: len(received) == 2)
    message = json.loads(received[1])
    assert (message["event"], message["id"], message["diagnosis"]) == ("failed", run, "import-error")
    assert "confidential" not in received[1]
    assert "flaky" not in lab.on_node("cat /root/.local/state/*/node-*/runs/*/*").stdout


@pytest.mark.parametrize(("style", "field"), [("ntfy", None), ("slack", "text"), ("discord", "content")])
def test_a_sweep_reports_once_in_the_services_format(local, webhook, style, field):
    notify(local, url=webhook[0], format=style)
    local.write(
        "p.yaml",
        "- sweep: {name: '<!channel>', command: [sh, -c, 'echo loss={x}; "
        "exit {x}'], parameters: {x: [0, 1]}, minimize: loss}",
    )
    local("play", "p.yaml")
    (body,) = until(lambda: webhook[1])
    text = json.loads(body)[field] if field else body
    assert "1 of 2 trials are good" in text and ("<!channel>" in text) == (style == "ntfy")
