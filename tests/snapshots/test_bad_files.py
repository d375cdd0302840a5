"""A bad file gets one line that names it and the cause, soon and in little memory."""

import gzip
import io
import pickle
import random
import resource
import zipfile

import pytest

from elbowroom import _core
from elbowroom._explain import snapshot_pickle
from elbowroom._explain.inputs import as_trace

from .support import (
    MIB,
    assert_refused,
    block,
    event,
    frame,
    frees,
    peaks,
    replay,
    run,
    save,
    segment,
    snapshot,
    trace_bytes,
)

FRAMES = [frame("train.py", "step", 3)]
GOOD = snapshot(
    [segment(block(MIB, frames=FRAMES, history=[{"real_size": MIB}]), block(MIB, "inactive"))],
    [*frees(), event("segment_map"), event("alloc", frames=FRAMES, time_us=5), event("oom")],
)
PICKLED = pickle.dumps(GOOD, 4)
PACKED = gzip.compress(PICKLED)


def checkpoint():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02}.")
    return data.getvalue()


def shared_blocks():
    one = segment(*[block(512)] * 20_000)
    return [one] * 20_000


BAD = {
    "empty": (b"", "is empty"),
    "empty gzip": (gzip.compress(b""), "is empty"),
    "text": (b"class Model:\n    pass\n", "is neither"),
    "checkpoint": (checkpoint(), "torch.save"),
    "old checkpoint": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "torch.save"),
    "profile": (b'{\n "schemaVersion": 1, "traceEvents": []}', "profiler"),
    "page": (b"\n<!DOCTYPE html><html>", "HTML"),
    "cut pickle": (PICKLED[:-9], "cut short"),
    "cut gzip": (PACKED[:-9], "cut short"),
    "gzip checksum": (PACKED[:-8] + bytes(4) + PACKED[-4:], "damaged gzip"),
    "damaged trace": (b"ELBOWTRC\1" + bytes(7) + b"\x19" + bytes(7) + b"\xee", "is damaged"),
    "bad text": (b"\x80\x04\x8c\x01\xff.", "damaged pickle"),
    "other pickle": ({"weights": [1.0]}, "no `segments`"),
    "wrong type": ([segment(block(1.5))], "`total_size` of a segment is of type float"),
    "petabytes": ([segment(block(1 << 52))], "a replay can hold"),
    "huge length": (b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little"), "impossible length"),
    "huge frame": (b"\x80\x04\x95" + (1 << 40).to_bytes(8, "little"), "impossible length"),
    "overrun frame": (b"\x80\x04\x95\x02" + bytes(7) + b"J1234.", "overruns"),
    "huge memo": (b"\x80\x02]r\xff\xff\xff\x7f.", "memo index"),
    "deep marks": (b"\x80\x02" + b"(" * 100_000, "nested too deeply"),
    "deep lists": (b"\x80\x02" + b"]" * 300_000 + b"a" * 299_999 + b".", "not a dict"),
    "deep key": (b"\x80\x02})" + b"\x85" * 1_000_000 + b"Ns.", "key that is too large"),
    "doubling key": (b"\x80\x02})" + b"q\0h\0\x86" * 80 + b"Ns.", "key that is too large"),
    "holds itself": (b"\x80\x02]q\0h\0a.", "not a dict"),
    "shared blocks": (shared_blocks(), "over and over"),
    "dict bomb": (gzip.compress(b"\x80\x02" + b"}" * 8 * MIB), "millions of empty values"),
    "list bomb": (gzip.compress(b"\x80\x02" + b"N" * 17 * MIB), "millions of empty values"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gets_one_line(tmp_path, name):
    content, cause = BAD[name]
    file = save(tmp_path, content)
    limit = (resource.RLIMIT_AS, (1024 * MIB,) * 2)
    assert_refused(run(file, preexec_fn=lambda: resource.setrlimit(*limit)), file, cause)


def test_what_is_no_file_is_named(tmp_path):
    assert_refused(run(tmp_path), tmp_path, "is a folder")
    assert_refused(run("two\nlines", cwd=tmp_path), r"'two\nlines'", "does not exist")
    assert_refused(run("-"), "standard input", "is empty")


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_a_pickle_that_calls_code_is_not_run(tmp_path, protocol):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    file = save(tmp_path, pickle.dumps(GOOD | {"extra": Call()}, protocol))
    assert_refused(run(file), file, "names a global")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("opcode", b"cRbioPQ\x81\x82\x83\x84\x92\x93")
def test_every_opcode_that_reaches_code_is_refused(tmp_path, opcode):
    with pytest.raises(ValueError, match="calls code"):
        trace_bytes(save(tmp_path, b"\x80\x04NN" + bytes([opcode]) + b"\1\1\1\1."))


def test_a_snapshot_past_the_limit_is_refused_unread(tmp_path):
    file = save(tmp_path, PICKLED)
    with file.open("ab") as sparse:
        sparse.truncate(2048 * MIB + 1)
    assert_refused(run(file), file, "it has 2")

    packed = gzip.compress(PICKLED + bytes(4 * MIB), compresslevel=0)
    file = save(tmp_path, packed[:-4] + (3072 * MIB).to_bytes(4, "little"))
    assert_refused(run(file), file, "unpacks to 3")


def test_a_stream_is_stopped_at_the_limit_and_when_memory_would_run_out(tmp_path, monkeypatch):
    file = save(tmp_path, PACKED)
    monkeypatch.setattr(snapshot_pickle, "available_budget", lambda: 1000)
    with pytest.raises(ValueError, match="needs more memory"):
        trace_bytes(file)
    monkeypatch.setattr(snapshot_pickle, "LIMIT", len(PICKLED) - 1)
    with pytest.raises(ValueError, match="too large"):
        trace_bytes(file)


def test_a_long_stack_that_many_events_share_is_read_once(tmp_path):
    frames = [frame("??", "native")] * 300_000
    trace = [event("alloc", frames=frames), *frees()] * 20_000
    assert peaks(replay(save(tmp_path, snapshot([], trace)))) == [(MIB, 0)]


def test_no_room_for_the_temporary_trace_is_an_error(tmp_path):
    file = save(tmp_path, GOOD)
    limit = (resource.RLIMIT_FSIZE, (4096, 4096))
    assert_refused(run(file, preexec_fn=lambda: resource.setrlimit(*limit)), file, "TMPDIR")


def test_only_faults_of_the_file_get_its_name(tmp_path):
    file = str(save(tmp_path, GOOD))
    with pytest.raises(ValueError, match=r"memory\.dat is odd$"), as_trace(file):
        raise _core.BadTrace("is odd")
    with pytest.raises(ValueError, match=r"^something else$"), as_trace(file):
        raise ValueError("something else")


def outcome(file):
    """Whether the file replays. Any failure but a line that names it is raised."""
    try:
        with as_trace(str(file)) as trace:
            return bool(_core.replay(trace, lambda share: None))
    except ValueError as error:
        message = str(error)
    assert message.startswith(f"{file} ")
    assert message.isprintable()
    return False


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_any_wrong_value_anywhere_is_an_error_or_harmless(tmp_path):
    content = pickle.loads(PICKLED)
    outcomes = set()
    for owner, key in list(places(content)):
        right = owner[key]
        for owner[key] in (None, -1, 1 << 70, 1.5, "\n\udc80", b"x", [[]], {}, content):
            outcomes.add(outcome(save(tmp_path, content)))
        owner[key] = right
    assert outcomes == {True, False}


def test_any_damage_is_an_error_or_harmless(tmp_path):
    chance = random.Random(3)
    outcomes = set()
    for data in (PICKLED, PACKED, pickle.dumps(GOOD, 0)):
        for at in range(0, len(data), 3):
            assert not outcome(save(tmp_path, data[:at]))
            damaged = data[:at] + chance.randbytes(1) + data[at + 1 :]
            outcomes.add(outcome(save(tmp_path, damaged)))
    assert outcomes == {True, False}
