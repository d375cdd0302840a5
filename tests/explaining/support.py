import ast
import json
from pathlib import Path

from cli.shell import output

PROGRAMS = Path(__file__).with_name("programs")
LEAKS = {"cycle", "pinned_by_view", "graph_kept", "growth"}


def explain(shell, trace="run.trace"):
    return json.loads(output(shell.elbowroom("explain", trace, "--json")))


def record(shell, program, *arguments, flags=()):
    output(shell.run("--trace", "run.trace", *flags, PROGRAMS / program, *arguments))
    return explain(shell)


def scenarios(program):
    """The lines of each function that the program can be asked to run."""
    tree = ast.parse((PROGRAMS / program).read_text())
    return {
        node.name: range(node.lineno, node.end_lineno + 1)
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and not node.name.endswith("network")
    }


def marks(program):
    """The comment at the end of each line of code that has one, by line number."""
    lines = enumerate((PROGRAMS / program).read_text().splitlines(), 1)
    parts = ((number, line.partition("  # ")) for number, line in lines)
    return {number: mark for number, (code, _, mark) in parts if mark and code.strip()}


def line_marked(program, mark):
    (number,) = (number for number, text in marks(program).items() if text == mark)
    return number
