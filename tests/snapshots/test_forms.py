"""Each form of snapshot and each way to hand one over, through the command line."""

import gzip
import os
import pickle

import pytest

from .support import (
    BASE,
    MIB,
    block,
    event,
    frees,
    peaks,
    replay,
    run,
    save,
    segment,
    snapshot,
    trace_bytes,
)

FINAL = [segment(block(4 * MIB, requested=4 * MIB - 3), block(16 * MIB, "inactive"))]
RING = snapshot(FINAL, [*frees(BASE + 4 * MIB, 9 * MIB), event("alloc", BASE, 4 * MIB - 3)])
RING_PEAKS = [(9 * MIB, 20 * MIB)]


def test_a_bare_list_of_segments_gives_the_moment_of_the_dump(tmp_path):
    result = replay(save(tmp_path, FINAL))
    assert result["devices"] == [
        {
            "name": "cuda:0",
            "peak_live_bytes": 4 * MIB - 3,
            "recorded_reserved_bytes": 20 * MIB,
            "elbowroom_reserved_bytes": 4 * MIB,
            "mapping_calls": 1,
        }
    ]
    assert ["moment of the dump" in note for note in result["notes"]] == [True]


def test_old_blocks_have_a_history_or_only_a_size(tmp_path):
    history = [{"addr": BASE, "real_size": 1000, "frames": []}]
    blocks = (
        {"size": 1024, "state": "active_allocated", "history": history},
        {"size": 2048, "state": "inactive", "history": history * 2},
        {"size": 512, "state": "active_allocated"},
    )
    assert peaks(replay(save(tmp_path, {"segments": [segment(*blocks)]}))) == [(1512, 3584)]


def test_a_block_that_waits_for_a_stream_is_not_live(tmp_path):
    states = ("active_allocated", "active_pending_free", "active_awaiting_free")
    content = snapshot([segment(*(block(MIB, state) for state in states))], frees(BASE - MIB)[1:])
    assert peaks(replay(save(tmp_path, content))) == [(MIB, 3 * MIB)]


def test_empty_devices_keep_their_place(tmp_path):
    result = replay(save(tmp_path, snapshot([segment(block(MIB), device=1)], [], [], [])))
    assert peaks(result) == [(0, 0), (MIB, MIB), (0, 0)]
    assert [device["name"] for device in result["devices"]] == ["cuda:0", "cuda:1", "cuda:2"]


def test_a_ring_is_undone_to_its_start(tmp_path):
    result = replay(save(tmp_path, RING))
    assert peaks(result) == RING_PEAKS
    assert ["wrapped" in note for note in result["notes"]] == [True]


def test_unknown_actions_are_named(tmp_path):
    trace = [event("segment_map"), event("teleport"), {"action": "teleport"}, event("alloc")]
    result = replay(save(tmp_path, snapshot([segment(block(MIB))], trace)))
    assert peaks(result) == [(MIB, MIB)]
    assert ["'teleport' (2)" in note for note in result["notes"]] == [True]


@pytest.mark.parametrize("protocol", range(6))
def test_any_protocol_loads(tmp_path, protocol):
    content = RING | {"allocator_settings": {(0, 1): 0.5, "on": True, "name": "\u00e9" * 70_000}}
    assert peaks(replay(save(tmp_path, pickle.dumps(content, protocol)))) == RING_PEAKS


def in_two_members(data):
    return gzip.compress(data[:30]) + gzip.compress(data[30:]) + bytes(100)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, in_two_members])
@pytest.mark.parametrize("is_trace", [False, True])
def test_content_tells_the_kind_in_a_file_or_a_pipe(tmp_path, pack, is_trace):
    file = save(tmp_path, RING | {"padding": "x" * 3 * MIB})
    data = pack(trace_bytes(file) if is_trace else file.read_bytes())
    assert peaks(replay(save(tmp_path, data))) == RING_PEAKS
    assert peaks(replay("-" if is_trace else "/dev/stdin", stdin=data)) == RING_PEAKS


def test_a_name_need_not_be_text(tmp_path):
    file = save(tmp_path, trace_bytes(save(tmp_path, RING)))
    assert peaks(replay(file.rename(tmp_path / os.fsdecode(b"\xff")))) == RING_PEAKS


def test_a_truncated_gzipped_trace_gives_what_it_holds(tmp_path):
    trace = [event("alloc", BASE + index * MIB, 1000 + index) for index in range(2000)]
    packed = gzip.compress(trace_bytes(save(tmp_path, snapshot([], trace))))
    result = replay(save(tmp_path, packed[: len(packed) // 4]))
    assert 0 < peaks(result)[0][0] < sum(each["size"] for each in trace)
    assert "cut short" in result["notes"][-1]


def test_the_text_says_that_the_pages_are_fake(tmp_path):
    lines = [
        " ".join(line.split()) for line in run(save(tmp_path, RING)).stdout.decode().split("\n")
    ]
    assert "fake 2 MiB pages" in lines[0]
    assert "PyTorch reserved 20 MiB 2.222 x live" in lines
    assert "elbowroom would reserve 10 MiB 1.111 x live" in lines
