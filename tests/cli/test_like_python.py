"""`elbowroom run` does what `python` does. Most tests here run both and compare."""

import py_compile
import signal
import sys
import zipfile
from pathlib import Path

import pytest

from .shell import assert_refused, finish, output

SELF_PORTRAIT = """
    import os, signal, sys, traceback
    print(sys.argv, sys.orig_argv[1:], sys.path, __name__, globals().get("__file__"))
    print(sorted(globals()), __spec__ and __spec__.name, type(__loader__), sys.flags)
    print(vars(sys.modules["__main__"]) is globals(), sorted(os.environ.items()))
    print([frame.name for frame in traceback.extract_stack()], sys.warnoptions, sys._xoptions)
    print([signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)])
    print(signal.pthread_sigmask(signal.SIG_BLOCK, []), sys.stdout.write_through)
    """


def assert_same(shell, *arguments, python_options=(), **options):
    stock = shell.python(*python_options, *arguments, **options)
    ours = shell.python(*python_options, "-m", "elbowroom", "run", *arguments, **options)
    errors = [line for line in ours.stderr.splitlines() if not line.startswith("elbowroom: ")]
    assert errors == stock.stderr.splitlines()
    assert (ours.returncode, ours.stdout) == (stock.returncode, stock.stdout)
    return ours


@pytest.mark.parametrize(
    "program",
    [
        ["app/__main__.py"],
        ["app/__main__.py", "--budget", "lots", "--help", "--", "-m", "", "a b"],
        ["link.py"],
        ["compiled.pyc"],
        ["app", "x"],
        ["app.zip", "x"],
        ["app.zip/inner"],
        ["-m", "app", "--stats", "--"],
        ["-mapp.__main__", "-h"],
        ["--", "-odd.py"],
        ["-", "x"],
    ],
    ids=" ".join,
)
def test_the_program_sees_what_python_shows_it(shell, program):
    main = shell.write("app/__main__.py", SELF_PORTRAIT)
    shell.write("-odd.py", SELF_PORTRAIT)
    (shell.folder / "link.py").symlink_to(main)
    py_compile.compile(main, shell.folder / "compiled.pyc")
    with zipfile.ZipFile(shell.folder / "app.zip", "w") as archive:
        archive.write(main, "__main__.py")
        archive.write(main, "inner/__main__.py")
    assert "__main__" in output(assert_same(shell, *program, stdin=main.read_text()))


@pytest.mark.parametrize("search_path", ["", "one:two"])
def test_pythonpath_is_the_users(shell, search_path):
    shell.write("main.py", SELF_PORTRAIT)
    output(assert_same(shell, "main.py", PYTHONPATH=search_path))


def test_interpreter_options_reach_the_program(shell):
    shell.write("main.py", SELF_PORTRAIT)
    options = ["-u", "-B", "-W", "error", "-X", "utf8"]
    output(assert_same(shell, "main.py", python_options=options))


def test_interpreter_options_may_be_run_together(shell):
    shell.write("main.py", "import sys; print(sys.flags.optimize, sys.warnoptions)")
    assert output(shell.python("-Werror", "-OOm", "elbowroom", "run", "main.py")) == "2 ['error']"


@pytest.mark.parametrize("option", ["-E", "-I"])
def test_a_python_that_ignores_its_variables_is_still_managed(shell, option):
    source = """
        import elbowroom, os, sys
        print(elbowroom.stats()["budget_bytes"], sys.flags.optimize, os.environ["PYTHONOPTIMIZE"])
        """
    shell.write("main.py", source)
    command = [option, "-m", "elbowroom", "run", "--budget=64M", "main.py"]
    assert output(shell.python(*command, PYTHONOPTIMIZE=2)) == f"{64 << 20} 0 2"


def test_the_installed_command_is_the_same_program(shell):
    shell.write("main.py", SELF_PORTRAIT)
    command = Path(sys.executable).with_name("elbowroom")
    assert output(shell.python("run", "main.py", program=command)) == output(shell.run("main.py"))


def test_the_users_sitecustomize_runs(shell):
    shell.write("site/sitecustomize.py", "import sys; sys.customized = __file__")
    shell.write("main.py", "import sys; print(sys.customized, sys.modules['sitecustomize'])")
    output(assert_same(shell, "main.py", PYTHONPATH="site"))


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('why')", 1),
        ("def f(): 1 / 0\nf()", 1),
        ("def f(:", 1),
        ("import os; os._exit(9)", 9),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("import sys; sys.excepthook = lambda *a: print(a[2].tb_next); 1 / 0", 1),
        ("import sys; sys.stdout.close(); sys.stderr = None", 0),
        ("import sys; print(sys.stdin.read().upper())", 0),
    ],
)
def test_the_program_ends_as_under_python(shell, source, status):
    shell.write("main.py", source)
    assert assert_same(shell, "main.py", stdin="typed").returncode == status


def test_a_missing_module_fails_as_under_python(shell):
    assert assert_same(shell, "-m", "absent").returncode == 1


def test_a_missing_script_is_refused(shell):
    assert_refused(shell.run("absent.py"), "absent.py", "No such file")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_program(shell, number):
    source = """
        import os, signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(os.getpid(), flush=True)
        for _ in range(6000):
            time.sleep(0.01)
        """
    shell.write("main.py", source)
    process = shell.start("-m", "elbowroom", "run", "main.py")
    assert int(process.stdout.readline()) == process.pid
    process.send_signal(number)
    assert finish(process).returncode == -number


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_find_the_scripts_classes_and_print_no_summary(shell, method):
    source = """
        import multiprocessing, sys
        class Point:
            x = 3
        def double(point):
            return point.x * 2
        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                print(pool.map(double, [Point()]))
        """
    shell.write("main.py", source)
    result = shell.run("main.py", method)
    assert output(result) == "[6]"
    assert result.stderr.count("elbowroom: ") == 1


def test_a_forked_child_writes_no_summary_and_no_stats(shell):
    source = """
        import os, sys
        if os.fork() == 0:
            sys.exit(5)
        print(os.waitstatus_to_exitcode(os.wait()[1]), os.path.exists("stats.json"))
        """
    shell.write("main.py", source)
    result = shell.run("--stats", "stats.json", "main.py")
    assert output(result) == "5 False"
    assert result.stderr.count("elbowroom: ") == 1


def test_threads_and_exit_handlers_finish_before_the_summary(shell):
    source = """
        import atexit, sys, threading
        def outlive():
            threading.main_thread().join()
            print("thread", file=sys.stderr)
        atexit.register(print, "handler", file=sys.stderr)
        threading.Thread(target=outlive).start()
        """
    shell.write("main.py", source)
    lines = shell.run("main.py").stderr.splitlines()
    assert [line.split()[0] for line in lines] == ["thread", "handler", "elbowroom:"]


def test_run_imports_nothing_but_itself(shell):
    # An editable install's finder imports modules of its own, so both runs are made to use it.
    source = """
        import sys
        any(finder.find_spec("elbowroom", None) for finder in sys.meta_path)
        print(*sys.modules)
        """
    shell.write("main.py", source)
    stock, ours = (set(output(run("main.py")).split()) for run in (shell.python, shell.run))
    added = {name for name in ours - stock if name.partition(".")[0] != "elbowroom"}
    assert added <= {"__future__", *sys.builtin_module_names}
