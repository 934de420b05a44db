def test_is_absent_without_gpus(own_lab):
    own_lab.set_gpus(0)
    assert own_lab.on_node("nvidia-smi -L", check=False).returncode == 127


def test_prints_headers_and_units_like_the_real_one(own_lab):
    own_lab.set_gpus(1)
    output = own_lab.on_node(
        "nvidia-smi --query-gpu=index,memory.total,power.draw,fan.speed --format=csv"
    ).stdout
    assert (
        output == "index, memory.total [MiB], power.draw [W], fan.speed [%]\n0, 81559 MiB, 127.44 W, [N/A]\n"
    )
    assert own_lab.on_node("nvidia-smi --query-gpu=colour --format=csv", check=False).returncode == 2


def test_a_container_renumbers_cards_and_sees_a_strangers_memory_only(own_lab):
    own_lab.set_gpus(3, {200: [2]})
    card = own_lab.gpu_uuids[2]
    gpus = "nvidia-smi --query-gpu=index,uuid,memory.used --format=csv,noheader,nounits"
    apps = "nvidia-smi --query-compute-apps=gpu_uuid,used_memory --format=csv,noheader"
    with own_lab.occupy_gpu(2, 900):
        assert own_lab.in_container(200, gpus).stdout == f"0, {card}, 900\n"
        assert own_lab.in_container(200, apps).stdout == ""
        assert own_lab.on_node(apps).stdout == f"{card}, 900 MiB\n"
    assert own_lab.in_container(200, gpus).stdout == f"0, {card}, 0\n"
