"""The events that an import writes, which the analysis relies on."""

import pytest

from .support import BASE, MIB, block, event, events_of, frame, frees, save, segment, snapshot

ALLOCATED, EARLIER = 0, 2
OPTIMIZER, BACKWARD = 1, 2
MAIN = frame("train.py", "<module>", 9)
MAIN_CALL = ("train.py", "<module>", 9, True, 0)


def test_the_order_of_a_whole_import(tmp_path):
    final = segment(block(MIB), block(2 * MIB, frames=[MAIN]), block(5 * MIB, "inactive"))
    first = [
        event("segment_map", size=4 * MIB, time_us=1000),
        event("alloc", time_us=1030),
        {"action": "oom", "size": 77, "device_free": 5, "frames": [MAIN], "time_us": 1010},
    ]
    second = [event("segment_alloc", time_us=1020), event("segment_free", time_us=1050)]
    events = events_of(save(tmp_path, snapshot([final], first, second)))
    assert events[:-2] == [
        ("Start", 1, 0),
        ("Device", "cuda:0"),
        ("Device", "cuda:1"),
        ("Pages", 0, 4 * MIB, 0),
        ("Allocate", 0, 0, 2 * MIB, (MAIN_CALL,), EARLIER),
        ("Pages", 1, 0, 0),
        ("Pages", 0, 8 * MIB, 0),
        ("Tick", 20),
        ("Pages", 1, MIB, 0),
        ("Tick", 10),
        ("Allocate", 1, 0, MIB, (), ALLOCATED),
        ("Refusal", 0, 77, (MAIN_CALL,)),
        ("Tick", 20),
        ("Pages", 1, 0, 0),
        ("Stranded", 0, 5 * MIB),
    ]
    assert [each[0] for each in events[-2:]] == ["Note", "End"]


def stacks(tmp_path, content):
    return [each[4] for each in events_of(save(tmp_path, content)) if each[0] == "Allocate"]


def test_python_frames_stay_and_the_engine_shows_as_backward(tmp_path):
    adam = r"C:\env\Lib\site-packages\torch\optim\adam.py"
    forward = [
        frame("??", "at::empty()"),
        frame(adam, "step", 5),
        frame("/build/Python/ceval.c", "_PyEval_Vector", 1700),
        frame("<ipython-input-3>", "caf\udce9", 2),
        MAIN,
        frame("", "_start"),
    ]
    backward = [
        frame("", "torch::autograd::generated::MmBackward0::apply(std::vector<at::Tensor>&&)"),
        frame("??", "torch::autograd::Engine::evaluate_function()"),
        frame("engine.cpp", "torch::autograd::Engine::thread_main()", 500),
    ]
    content = [segment(block(MIB, frames=forward), block(MIB, frames=backward))]
    assert stacks(tmp_path, content) == [
        (MAIN_CALL, ("<ipython-input-3>", "caf?", 2, True, 0), (adam, "step", 5, False, OPTIMIZER)),
        (("", "autograd engine", 0, False, BACKWARD), ("", "MmBackward0", 0, False, BACKWARD)),
    ]


@pytest.mark.parametrize("frees_have_own_stacks", [True, False])
def test_the_line_that_freed_a_block_is_not_taken_for_its_birth(tmp_path, frees_have_own_stacks):
    birth = [MAIN]
    death = [frame("train.py", "<module>", 10)] if frees_have_own_stacks else birth
    trace = [*frees(frames=death), event("alloc", frames=birth), *frees(frames=death)]
    earlier, _ = stacks(tmp_path, snapshot([segment(block(MIB, "inactive"))], trace))
    assert earlier == (() if frees_have_own_stacks else (MAIN_CALL,))


def test_a_history_that_contradicts_the_segments_ends_as_they_do(tmp_path):
    trace = [event("alloc", BASE - MIB, 1), event("alloc", BASE - MIB, 2), *frees(BASE, 3)]
    events = events_of(save(tmp_path, snapshot([segment(block(4))], trace)))
    live = {}
    for kind, *fields in events:
        if kind == "Allocate":
            live[fields[0]] = fields[2]
        elif kind == "Free":
            del live[fields[0]]
    assert list(live.values()) == [4]
    assert any("disagree in 3 places" in each[1] for each in events if each[0] == "Note")
