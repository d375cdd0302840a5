"""Builds snapshots in PyTorch's forms, and reads the traces that they become."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

from elbowroom._explain.inputs import as_trace

MIB = 1 << 20
BASE = 0x7F00_0000_0000
PATIENCE = 60


def block(size, state="active_allocated", requested=None, **more):
    return {"size": size, "requested_size": requested or size, "state": state, **more}


def segment(*blocks, address=BASE, device=0):
    size = sum(block["size"] for block in blocks)
    return {"device": device, "address": address, "total_size": size, "blocks": list(blocks)}


def event(action, address=BASE, size=MIB, **more):
    return {"action": action, "addr": address, "size": size, "stream": 0x5555_0000_0000, **more}


def frees(address=BASE, size=MIB, **more):
    return [event(action, address, size, **more) for action in ("free_requested", "free_completed")]


def frame(filename, name, line=0):
    return {"filename": filename, "name": name, "line": line}


def snapshot(segments, *traces):
    return {"segments": segments, "device_traces": list(traces)}


def save(folder, content):
    path = folder / "memory.dat"
    path.write_bytes(content if isinstance(content, bytes) else pickle.dumps(content, 4))
    return path


def command(*arguments):
    return [sys.executable, "-m", "elbowroom", "replay", *map(str, arguments)]


def run(*arguments, stdin=b"", **options):
    return subprocess.run(
        command(*arguments), input=stdin, capture_output=True, timeout=PATIENCE, **options
    )


def replay(file, **options):
    result = run("--json", file, **options)
    assert (result.returncode, result.stderr) == (0, b"")
    return json.loads(result.stdout)


def peaks(result):
    return [
        (each["peak_live_bytes"], each["recorded_reserved_bytes"]) for each in result["devices"]
    ]


def assert_refused(result, file, cause):
    assert (result.returncode, result.stdout) == (2, b""), result.stderr
    (line,) = result.stderr.decode().splitlines()
    assert line.startswith(f"elbowroom: {file} ")
    assert cause in line


def trace_bytes(file):
    with as_trace(str(file)) as trace:
        return Path(trace).read_bytes()


# The kinds that an import writes: tag, name and number of fields.
KINDS = {
    1: ("Start", 2),
    2: ("Text", 1),
    3: ("Frame", 8),
    4: ("Device", 1),
    5: ("Tick", 1),
    7: ("Allocate", 5),
    8: ("Free", 1),
    15: ("Pages", 3),
    19: ("Refusal", 3),
    20: ("Stranded", 2),
    24: ("Note", 1),
    25: ("Checksum", 1),
    26: ("End", 0),
}


def events_of(file):
    """The imported events, with names and stacks written out, and without what defines those."""
    data = iter(trace_bytes(file)[24:])

    def number():
        byte = next(data)
        return byte if byte < 128 else byte - 128 + (number() << 7)

    texts, stacks, events = [""], [()], []
    for tag in data:
        kind, count = KINDS[tag]
        fields = [number() for _ in range(count)]
        if kind == "Text":
            texts.append(bytes(next(data) for _ in range(fields[0])).decode())
        elif kind == "Frame":
            caller, path, function, line, is_users, activity, _, _ = fields
            call = (texts[path], texts[function], line, bool(is_users), activity)
            stacks.append((*stacks[caller], call))
        elif kind != "Checksum":
            if kind in ("Device", "Note"):
                fields[0] = texts[fields[0]]
            elif place := {"Allocate": 3, "Refusal": 2}.get(kind):
                fields[place] = stacks[fields[place]]
            events.append((kind, *fields))
    return events
