"""A batch launches what the selected tests need, once, and a seed fixes each sample."""

import pytest
import sampling

from . import harness
from .harness import Run, SharedRun


def launches(monkeypatch, selected, use):
    launched = []

    def launch(names):
        launched.append("".join(names))
        return Run(dict.fromkeys(names))

    monkeypatch.setattr(harness, "selected", selected)
    use(SharedRun(launch, "abc"))
    return launched


@pytest.mark.parametrize(
    ("selected", "use", "expected"),
    [
        ({"b"}, lambda run: run["b"], ["b"]),
        ({"c", "a", "of another batch"}, lambda run: (run["c"], run["a"]), ["ac"]),
        ({"a", "b", "c"}, lambda run: (run["a"], run.stderr), ["abc"]),
        ({"b", None}, lambda run: (run["b"], run["c"], run.stderr), ["abc"]),
        ({"b"}, lambda run: (run["b"], run["c"], run.stderr), ["b", "abc"]),
        ({None}, lambda run: hasattr(run, "pytestmark"), []),
    ],
    ids=["one", "some", "all", "a test without a name", "more than its name", "unused"],
)
def test_what_is_launched(monkeypatch, selected, use, expected):
    assert launches(monkeypatch, selected, use) == expected


@pytest.mark.parametrize("name", ["a", "b"])
def test_the_selection_is_this_files(name):
    assert name in harness.selected
    assert harness.selected <= {"a", "b", None}


def test_a_sample_has_every_plain_test_and_one_case_of_each_other(monkeypatch):
    names = ["A.x", "Each/B.x/0", "Each/B.x/1  # GetParam() = a/b", "Each/B.y/0", "A.y"]
    monkeypatch.setattr(sampling, "WHOLE", False)
    samples = set()
    for seed in range(20):
        monkeypatch.setattr(sampling, "SEED", seed)
        assert sampling.one_case_of_each(names) == sampling.one_case_of_each(names)
        samples.add(tuple(sampling.one_case_of_each(names)))
    assert samples == {(1, 2, 4, 5), (1, 3, 4, 5)}
    monkeypatch.setattr(sampling, "WHOLE", True)
    assert sampling.one_case_of_each(names) == [1, 2, 3, 4, 5]
