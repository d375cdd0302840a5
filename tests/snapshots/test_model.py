"""Random programs on a toy caching allocator, whose peaks the import has to find again."""

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from .support import BASE, MIB, block, event, peaks, replay, save, segment, snapshot


class Allocator:
    """One block to a segment. Addresses are used again, and frees complete late."""

    def __init__(self, grow, shrink):
        self.grow, self.shrink = grow, shrink
        self.segments = {}
        self.events = []
        self.figures = [(0, 0)]

    def record(self, action, address, size):
        self.events.append(event(action, address, size))
        live = sum(each["requested_size"] for _, each in self.in_state("active_allocated"))
        self.figures.append((live, sum(each["size"] for each in self.segments.values())))

    def in_state(self, state):
        return [(at, each) for at, each in self.segments.items() if each["state"] == state]

    def allocate(self, size):
        address = next((at for at, each in self.in_state("inactive") if each["size"] >= size), None)
        if address is None:
            address = next(at for at in range(BASE, 2 * BASE, 1 << 32) if at not in self.segments)
            self.segments[address] = block(size + -size % (2 * MIB), "inactive")
            self.record(self.grow, address, self.segments[address]["size"])
        self.segments[address] |= {"state": "active_allocated", "requested_size": size}
        self.record("alloc", address, size)

    def step(self, verb, number):
        if verb == "allocate":
            self.allocate(number)
        elif candidates := self.in_state(verb):
            address, each = candidates[number % len(candidates)]
            if verb == "inactive":
                self.record(self.shrink, address, self.segments.pop(address)["size"])
            elif verb == "active_allocated":
                each["state"] = "active_pending_free"
                self.record("free_requested", address, each["requested_size"])
            else:
                each["state"] = "inactive"
                self.record("free_completed", address, each["requested_size"])


VERBS = st.sampled_from(["allocate", "active_allocated", "active_pending_free", "inactive"])
SIZES = st.integers(1, 40_000) | st.integers(1, 300 * MIB)
DEVICE = st.tuples(
    st.sampled_from([("segment_alloc", "segment_free"), ("segment_map", "segment_unmap")]),
    st.lists(st.tuples(VERBS, SIZES), min_size=20, max_size=60),
    st.integers(0, 40),
)


@seed(3)
@settings(max_examples=10, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(DEVICE, min_size=2, max_size=8))
def test_peaks_are_those_of_the_model(tmp_path, devices):
    segments, traces, expected = [], [], []
    for index, (actions, steps, lost) in enumerate(devices):
        allocator = Allocator(*actions)
        for step in steps:
            allocator.step(*step)
        lost = min(lost, len(allocator.events))
        traces.append(allocator.events[lost:])
        segments += [
            segment(each, address=at, device=index) for at, each in allocator.segments.items()
        ]
        expected.append(tuple(map(max, zip(*allocator.figures[lost:], strict=True))))

    result = replay(save(tmp_path, snapshot(segments, *traces)))
    assert peaks(result) == expected
    assert not any("disagree" in note for note in result["notes"])
    for device in result["devices"]:
        assert device["elbowroom_reserved_bytes"] >= device["peak_live_bytes"]
