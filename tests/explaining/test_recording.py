"""A trace survives what its program does, and never harms the program."""

import pytest
from cli.shell import MIB, assert_refused, output

from .support import explain

KILLED = """
    import os, torch
    kept = []
    for _ in range(12):
        kept.append(torch.ones(1 << 21))
    last = torch.zeros(1 << 21)
    os.kill(os.getpid(), 9)
    """
BUSY = """
    import os, resource, sys, torch
    if sys.argv[1] == "limit":
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    else:
        os.truncate("run.trace", 0)
    total = torch.zeros(1)
    for _ in range(100_000):
        total = total + 1
    print(int(total))
    """
CROWDED = """
    import os, threading, torch
    def work():
        for _ in range(2000):
            torch.ones(1 << 16).add(1)
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    if (child := os.fork()) == 0:
        torch.empty(1 << 26)
        raise SystemExit
    print(os.waitpid(child, 0)[1])
    with torch.profiler.profile() as profile:
        torch.ones(4).sum()
    print("aten::fill_" in {event.name for event in profile.events()})
    """


def test_a_killed_run_is_explained_to_its_last_operator(shell):
    shell.write("killed.py", KILLED)
    assert shell.run("--report", "killed.html", "killed.py").returncode == -9
    (trace,) = shell.folder.glob("killed.html.*.trace")
    found = explain(shell, trace)
    assert not found["origin"]["complete"]
    assert "killed" in found["notes"][0]
    assert f"zeros at {shell.folder}/killed.py:6" in found["notes"][0]
    assert found["devices"][0]["peak_live_bytes"] == 13 * 8 * MIB
    assert [(each["kind"], each["line"]) for each in found["findings"]] == [("growth", 5)]
    assert "kept[…]" in found["findings"][0]["message"]


@pytest.mark.parametrize(("fault", "cause"), [("limit", "File too large"), ("cut", "cut short")])
def test_a_failed_write_does_not_stop_the_program(shell, fault, cause):
    shell.write("busy.py", BUSY)
    result = shell.run("--trace", "run.trace", "busy.py", fault)
    assert output(result) == "100000"
    assert result.stderr.count(cause) == 1
    if fault == "limit":
        assert explain(shell)["origin"]["events"] > 10_000


def test_threads_a_fork_and_pytorchs_profiler_leave_the_trace_whole(shell):
    shell.write("crowded.py", CROWDED)
    assert output(shell.run("crowded.py", ELBOWROOM_TRACE="run.trace")).split() == ["0", "True"]
    found = explain(shell)
    assert found["origin"]["complete"]
    assert found["devices"][0]["peak_live_bytes"] < 4 * MIB
    calls = {each["operator"]: each["calls"] for each in found["results"] if each["line"] == 5}
    assert calls == {"ones": 8000, "add": 8000}
    assert (shell.folder / "run.trace").stat().st_size <= 16 * found["origin"]["events"]


def test_a_report_alone_leaves_no_trace_and_follows_a_crash(shell):
    shell.write("own/json.py", "raise SystemExit('the report imported the wrong json')")
    shell.write("own/main.py", "import os\nos.chdir('own')\nos.environ['PYTHONPATH'] = '.'\n1 / 0")
    result = shell.run("--report", "own/report.html", "own/main.py")
    assert result.returncode == 1
    assert "wrote the report" in result.stderr
    assert sorted(path.name for path in (shell.folder / "own").iterdir()) == [
        "json.py",
        "main.py",
        "report.html",
    ]


def test_a_trace_that_cannot_be_mapped_is_left_out(shell):
    shell.write("plain.py", "print('ran')")
    result = shell.run("--trace", "/dev/null", "plain.py")
    assert output(result) == "ran"
    assert "not a regular file" in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--trace", "plain.py"], "not a trace"),
        (["--report", "plain.py"], "not an HTML page"),
        (["--trace", "absent/run.trace"], "No such file"),
        (["--report", "."], "Is a directory"),
        (["--trace", "same", "--stats", "./same"], "--stats names that file too"),
    ],
)
def test_a_bad_output_is_refused_before_the_run(shell, flags, cause):
    script = shell.write("plain.py", "print('ran')")
    result = shell.run(*flags, "plain.py")
    assert_refused(result, cause)
    assert (result.stdout, script.read_text()) == ("", "print('ran')")


DAEMON = """
    import os, torch
    kept = [torch.full((1 << 20,), float(index)) for index in range(16)]
    numbers = [int(name) for name in os.listdir("/proc/self/fd") if int(name) > 2]
    own = os.open("own.bin", os.O_RDWR | os.O_CREAT)
    os.write(own, b"A" * (80 << 20))
    for number in numbers:
        os.dup2(own, number)
    print([each.numpy().mean() for each in kept] == list(range(16)))
    try:
        kept += [torch.ones(1 << 20) for _ in range(16)]
    except torch.OutOfMemoryError as error:
        print("the program has closed" in str(error))
    del kept
    for _ in range(60_000):
        torch.ones(1)
    """


def test_files_that_take_over_our_descriptors_are_left_alone(shell):
    shell.write("daemon.py", DAEMON)
    result = shell.run("--budget=32M", "--trace=run.trace", "daemon.py")
    assert output(result).split() == ["True", "True"]
    assert "goes on unrecorded" in result.stderr
    is_intact = (shell.folder / "own.bin").read_bytes() == b"A" * (80 << 20)
    assert is_intact


RECURSIVE = """
    import random, torch
    def descend(depth):
        if depth == 0:
            return torch.ones(1)
        return descend(depth - 1) if random.random() < 0.5 else descend(depth - 1)
    random.seed(0)
    for _ in range(30_000):
        descend(60)
    """


def test_ever_new_stacks_cost_bounded_room_and_keep_their_line(shell):
    shell.write("recursive.py", RECURSIVE)
    output(shell.run("--trace=run.trace", "recursive.py"))
    assert (shell.folder / "run.trace").stat().st_size < 4 * MIB
    assert [(each["line"], each["calls"]) for each in explain(shell)["results"]] == [(5, 30_000)]
