"""Plotly's browser half, from the installed package, less the chart types that the page lacks.

Maps, 3D and some forty other types are three quarters of the script, and merely loading them
takes longer than everything else that the page does.

The script is an esbuild bundle: a flat list of modules, `var name=wrap(()=>{...});`, each of which
runs when first called as `name()`. So a module that nothing calls can go. The last one registers
every chart type but scatter, which is built in.
"""

import re
from importlib.util import find_spec
from pathlib import Path

_KNOWN_SERIES = re.compile(r"plotly\.js v[34]\.")
_MODULE = re.compile(r'var [\w$]+=([\w$]+)\(\([\w$,]*\)=>\{"use strict"')
_WRAPPER = re.compile(r"([\w$]+)=\([\w,]*\)=>\(\)=>")
_CALL = re.compile(r"(?<![\w$])([\w$]+)\(\)")
_REGISTER = re.compile(r"(?<=\.register\(\[)(?:[\w$]+\(\),)+[\w$]+\(\)(?=\]\))")
_ALIAS = re.compile(r"\.exports=([\w$]+)\(\)\}\);$")


def installed() -> str:
    """The whole script, found without importing Plotly's Python half."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'plotly'", name="plotly")
    return (Path(spec.origin).parent / "package_data/plotly.min.js").read_text("utf-8")


def slim(script: str) -> str:
    """Keeps scatter, icicle and the licences. A script of any other make is returned whole."""
    first = _MODULE.search(script)
    if not (first and _KNOWN_SERIES.search(script, 0, 200)):
        return script
    head, *pieces = re.split(rf"var ([\w$]+)(?=={re.escape(first[1])}\()", script)
    modules = dict(zip(pieces[::2], pieces[1::2], strict=True))
    entry = pieces[-2]
    registered = _REGISTER.search(modules[entry])
    types = _CALL.findall(registered[0]) if registered else []
    icicle = [name for name in types if 'name:"icicle"' in _body(name, modules)]
    if (
        len(icicle) != 1
        or first[1] not in _WRAPPER.findall(head)
        or 2 * len(modules) != len(pieces)
    ):
        return script
    modules[entry] = _REGISTER.sub(f"{icicle[0]}()", modules[entry])
    needed = _reachable(entry, modules, _WRAPPER.findall(head))
    return head + "".join(f"var {name}{body}" for name, body in modules.items() if name in needed)


def _body(name: str, modules: dict[str, str]) -> str:
    """Looks through a module that only exports another."""
    alias = _ALIAS.search(modules.get(name, ""))
    return modules.get(alias[1] if alias else name, "")


def _reachable(entry: str, modules: dict[str, str], wrappers: list[str]) -> set[str]:
    """Errs towards keeping: a local that shares a module's name counts as a call of it."""
    # ES modules have a wrapper of their own, and so trail the text of the module before them.
    es_module = re.compile(rf"[ ,]([\w$]+)=(?:{'|'.join(map(re.escape, wrappers))})\(")
    homes: dict[str, list[str]] = {name: [name] for name in modules}
    for name, body in modules.items():
        for trailing in es_module.findall(body):
            homes.setdefault(trailing, []).append(name)
    needed, waiting = {entry}, [entry]
    while waiting:
        calls = set(_CALL.findall(modules[waiting.pop()]))
        new = {home for call in calls for home in homes.get(call, [])} - needed
        needed |= new
        waiting += new
    return needed
