import datetime
import io
import os
import struct
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.client.snapshot import scan, upload
from orchestrator.protocol import cron, frames, trees
from orchestrator.protocol.errors import SnapshotIncomplete, UsageError
from orchestrator.protocol.records import Record
from orchestrator.protocol.shapes import Malformed, conform
from orchestrator.protocol.units import parse_duration
from orchestrator.protocol.views import masked, natural
from tests.unit.records import record

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
NAMES = st.sampled_from(["a", "b", "c d", "é"])
TREES = st.dictionaries(
    NAMES,
    st.recursive(
        st.tuples(st.sampled_from(["file", "program", "link"]), NAMES),
        lambda inner: st.dictionaries(NAMES, inner, min_size=1),
        max_leaves=6,
    ),
)


def reader(data, most=1 << 20):
    source = io.BytesIO(data)
    return frames.FrameReader(SimpleNamespace(recv=lambda size: source.read(min(size, most))))


@given(
    st.lists(st.tuples(st.dictionaries(st.text(), JSON, max_size=3), st.binary()), max_size=3),
    st.integers(1, 9),
)
def test_frames_survive_any_splitting(sent, most):
    frame_reader = reader(b"".join(frames.encode(*frame) for frame in sent), most)
    assert [frame_reader.read() for _ in sent] == sent
    with pytest.raises(EOFError):
        frame_reader.read()


@pytest.mark.parametrize("header", [b"[]", b"{", b"\xff", b"[" * 100_000])
def test_malformed_frames_are_refused(header):
    with pytest.raises(ValueError):
        reader(struct.pack("!II", len(header), 0) + header).read()


def test_an_oversized_frame_is_refused_before_it_is_read():
    with pytest.raises(ValueError, match="oversized"):
        reader(struct.pack("!II", 2, 1 << 31)).read()


def build(folder, tree):
    folder.mkdir()
    for name, node in tree.items():
        if isinstance(node, dict):
            build(folder / name, node)
        elif node[0] == "link":
            (folder / name).symlink_to(node[1])
        else:
            (folder / name).write_text(node[1])
            (folder / name).chmod(0o755 if node[0] == "program" else 0o644)


def describe(path):
    if path.is_symlink():
        return "link", os.readlink(path)
    if path.is_dir():
        return {child.name: describe(child) for child in path.iterdir()}
    return "program" if path.stat().st_mode & 0o100 else "file", path.read_text()


@settings(max_examples=40)
@given(TREES, TREES)
def test_patching_with_only_the_difference_gives_the_new_tree(tmp_path_factory, old, new):
    root, objects, base = tmp_path_factory.mktemp("trees"), {}, None
    (root / "copy").mkdir()
    for name, tree in (("old", old), ("new", new)):
        build(root / name, tree)
        snapshot = scan.scan_project(str(root / name), str(root / "home"), 10**6, lambda *_: None)
        objects |= {piece.name: upload.read(snapshot, piece) for piece in upload.pieces(snapshot, base)}
        trees.patch(objects.__getitem__, str(root / "copy"), base and base[0], snapshot.id)
        assert describe(root / "copy") == tree
        base = (snapshot.id, snapshot.folders)


@pytest.mark.parametrize("name", ["..", "../x", "/etc/x", ""])
def test_a_snapshot_cannot_name_anything_outside_its_folder(tmp_path, name):
    folder = trees.encode_folder({name: ("file", 0, "")})
    with pytest.raises(SnapshotIncomplete):
        trees.patch(lambda _: folder, str(tmp_path), None, trees.digest(folder))
    assert not list(Path(tmp_path).iterdir())


@pytest.mark.parametrize(
    ("key", "value"),
    [("id", 3), ("created", True), ("created", float("nan")), ("places", [{}]), ("status", "x")],
)
def test_a_record_of_the_wrong_shape_is_refused(key, value):
    assert conform(record("x", added_later=1), Record)["added_later"] == 1
    with pytest.raises(Malformed):
        conform({**record("x"), key: value}, Record)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("1h30m", 5400),
        ("1.5 Hours", 5400),
        ("2 days", 172800),
        ("01:30:00", 5400),
        ("10min", 600),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-5", "1:30", "soon", "5ms", "nan", "1e400"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError):
        parse_duration(text)


def test_parameters_become_numbers_only_when_they_plainly_are():
    texts = ["3", "1e-4", "-0.5", "True", "007", "1_0", "nan", "1e999", "3.1.4"]
    assert [natural(text) for text in texts] == [3, 1e-4, -0.5, True, *texts[4:]]


def test_values_with_secret_looking_names_are_masked():
    assert {
        masked(name, "x") for name in ("HF_TOKEN", "WANDB_API_KEY", "PGPASSWORD", "aws_secret_access_key")
    } == {"********"}
    assert {masked(name, "x") for name in ("TOKENIZERS_PARALLELISM", "MAX_TOKENS", "PATH")} == {"x"}
    assert masked("DB", "postgres://me:p@ss@db.example/x") == "postgres://me:********@db.example/x"


@pytest.mark.parametrize(
    ("expression", "firing"),
    [
        ("0 2 * * *", "2027-01-04 02:00"),
        ("*/20 * * * *", "2027-01-03 12:20"),
        ("0 0 * * Fri-Sun", "2027-01-08 00:00"),
        ("0 0 13 * fri", "2027-01-08 00:00"),  # either day field
        ("0 0 */13 * fri", "2027-05-14 00:00"),  # both, since one starts with a star
        ("0 0 29 february *", "2028-02-29 00:00"),
        ("@WEEKLY", "2027-01-10 00:00"),
    ],
)
def test_next_firing(expression, firing):
    assert cron.parse(expression).next_after(
        datetime.datetime(2027, 1, 3, 12, 0)
    ) == datetime.datetime.fromisoformat(firing)


@given(
    st.lists(
        st.text("0123456789*/,-%;\nmonfri", min_size=1, max_size=4) | st.just("*"), min_size=5, max_size=5
    )
)
def test_only_digits_and_operators_ever_reach_a_crontab(fields):
    try:
        text = cron.parse(" ".join(fields)).text
    except UsageError:
        return
    assert set(text) <= set("0123456789*/,- ") and cron.parse(text).text == text
