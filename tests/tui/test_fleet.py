"""GPUs and queues; nodes and containers that go away; questions from SSH."""

from tests.researcher import lab_inventory
from tests.tui.jobs import finish, shell


def test_who_holds_each_gpu_and_who_waits(new_lab, new_researcher, sit):
    lab = new_lab(gpus=3)
    ui = sit(new_researcher(lab_inventory(lab)), (140, 40))
    with lab.occupy_gpu(2, 40960):
        shell(ui, "holder", "echo loss=2; echo loss=1; sleep 600")
        shell(ui, "waiter", "true", gpus=2)
        ui.see("1/3 GPUs free", "pve1 0 .*holder · ada", "pve1 2 .*━ *─* +40/80G.*used by python3")
        ui.press("end")
        ui.see("^ loss 1 ", "│ loss=2$")  # the chart and the log, beneath the table
        ui.press("2")
        ui.see("pve1 +a +200 +up", "pve1 1 .*free +1$", "waiter +ada .*waiting for 2 GPUs")
        ui.press("enter")
        ui.see("^ holder .* ada on a", "loss=1")
        ui.press("escape")
    ui.lose("waiter")


def test_a_silent_node_holds_up_no_other_and_recovers(new_lab, new_researcher, sit):
    lab = new_lab(gpus=1)
    ui = sit(new_researcher(lab_inventory(lab)))
    doomed = finish(ui, "doomed", "true")
    shell(ui, "far", "sleep 600")
    ui.see("far +● running", "doomed", "0/1 GPUs free")
    lab.relay.silence()
    shell(ui, "near", "echo still here", target="local")
    ui.see("near +✓")
    ui.click("near  ")
    ui.press("enter")
    ui.see("still here")
    lab.relay.refuse()
    ui.press("escape")
    ui.see("1 node down", r"far +● running +ada +\d+s ago")
    ui.press("2")
    ui.see(r"pve1 0 .*node down \d+s", "Cannot reach pve1", "local +local +up")
    ui.press("1")
    lab.on_node(f"find /root -name {doomed['id']}.json -delete")
    lab.relay.restore()
    ui.lose("node down| ago|doomed")
    ui.see("far +● running")


def test_a_stopped_container_is_not_asked_through_pct_again_and_again(lab, new_researcher, sit):
    ui = sit(new_researcher(lab_inventory(lab)), (140, 40))
    shell(ui, "job", "echo loss=1; sleep 600")
    ui.see("│ loss=1")
    lab.stop_container(200)
    ui.see(r"job .*\ds ago", "Container 200 is stopped")
    ui.press("2")
    ui.see("200 +stopped")
    ui.press("1")
    calls = lab.pct_calls()
    for _ in range(visits := 7):
        ui.press("enter")
        ui.see("Container 200 is stopped")
        ui.press("2")
        ui.see("Container 200 is stopped")
        ui.press("escape")
    assert lab.pct_calls() - calls < visits  # the node and its scheduler do look now and then


def test_the_kept_ending_stands_in_for_the_log_until_its_container_is_back(lab, new_researcher, sit):
    ui = sit(new_researcher(lab_inventory(lab)))
    run = finish(ui, "job", "seq", "100000")
    ui.until(lambda: lab.on_node(f"find /root -name {run['id']}.log").stdout)
    lab.stop_container(200)
    ui.see("job")
    ui.press("enter")
    ui.see("^ 100000\n only the end, as it was kept .*Container 200 is stopped")
    ui.press("pageup")
    ui.see("^ 99981\n only the end")
    ui.press("end")
    lab.start_container(200)
    ui.client.exec(["true"])  # or the node takes a while to look again
    ui.see("^ 100000\n end ")
    ui.press("home")
    ui.see("Details\n 1\n 2\n")


def test_a_new_host_key_and_a_password_are_asked_for(lab, new_researcher, sit, tmp_path):
    lab.reconfigure_sshd(PubkeyAuthentication="no")
    lab.known_hosts.write_text("")
    ui = sit(new_researcher(lab_inventory(lab)))
    ui.see("SHA256:", "Trust it")
    ui.press("escape")
    ui.see("1 node down", "No node answers")
    assert lab.known_hosts.read_text() == ""
    ui.press("ctrl+r")
    ui.see("Trust it")
    ui.type("yes")
    ui.see("(?i)password")
    ui.press(*lab.password)
    assert lab.password not in ui.text
    ui.press("enter")
    ui.lose("node down")
    ui.see("No runs yet")
