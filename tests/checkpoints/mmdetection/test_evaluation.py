import ast
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.checkpoints.mmdetection.evaluation import Evaluator
from rcnn_deploy.checkpoints.mmdetection.trees import NeedsRunningError
from rcnn_deploy.checkpoints.script.values import UNKNOWN

BASE = {"model": {"head": {"classes": 80, "stds": [1, 2]}, "heads": [{"n": 1}, {"n": 2}]}}


def variables(text, base=BASE):
    return Evaluator().variables(ast.parse(textwrap.dedent(text)).body, base)


@pytest.mark.parametrize(
    "text",
    [
        "a = dict(b=(1, 2), c={'d': -1 / 4}); x = dict(a, **dict(e=a['b'][1] * 3))",
        "names = ('a', 'b'); x = [len(names), names[::-1], 'p' + 'q', 2 ** (1 / 3)]",
        "a = dict(n=1); x = [a, a]; a['n'] = 2; a.update(m=3)",
        "a = dict(b=dict(c=1)); x = a.copy(); x['b']['c'] = 2; x.update(b=dict(d=1)); x = [a, x]",
        "import copy; a = [[1]]; x = copy.deepcopy(a); a[0].append(2)",
        "a = [1]; x = a; a += [2]; a.insert(0, 5); a.extend([7]); del a[1]; a.pop()",
        "x = [dict(std=s / 10) for s in range(1, 4)] + [0] * 2",
        "a, (b, c) = 1, (2, 3); x = [*[a, b], c if c > 2 else None]",
        "x = []\nfor n in (1, 2, 3):\n    if n != 2:\n        x.append(n)",
        "s = 5; y = [s for s in (1, 2)]; x: int = s",
    ],
)
def test_a_value_is_what_python_gives(text):
    def as_lists(value):
        if isinstance(value, dict):
            return {key: as_lists(item) for key, item in value.items()}
        return [*map(as_lists, value)] if isinstance(value, list | tuple) else value

    exec(text, names := {})
    assert variables(text, {})["x"] == as_lists(names["x"])


@pytest.mark.parametrize(
    ("text", "head"),
    [
        ("model = dict(head=dict(classes=3))", {"classes": 3, "stds": [1, 2]}),
        ("model = dict(head=dict(_delete_=True, classes=3))", {"classes": 3}),
        ("model = dict(head=dict(stds=[5]))", {"classes": 80, "stds": [5]}),
        ("_base_.model.head.classes = 3", {"classes": 3, "stds": [1, 2]}),
        ("_base_.model.update(head=dict(classes=3))", {"classes": 3, "stds": [1, 2]}),
        ("del _base_.model.head.stds", {"classes": 80}),
        (
            "model = dict(head=dict(classes={{_base_.model.head.stds}}))",
            {"classes": [1, 2], "stds": [1, 2]},
        ),
        ("_base_.schedule.steps[0].end = 3", {"classes": 80, "stds": [1, 2]}),
        ("a = [s for s in _base_.steps if s]; b = f'{_base_.model}'", BASE["model"]["head"]),
    ],
)
def test_a_config_changes_its_base(text, head):
    assert variables(text)["model"]["head"] == head
    assert BASE["model"]["head"] == {"classes": 80, "stds": [1, 2]}


def test_a_loop_changes_each_head_of_the_base():
    found = variables("for head in _base_.model.heads:\n    head.n = 7")
    assert found["model"]["heads"] == [{"n": 7}, {"n": 7}]


@pytest.mark.parametrize(
    "text",
    [
        "tweak(a)",
        "helpers.tweak([a])",
        "tweak(to=dict(inner=a))",
        "b = other or a; b['n'] = 2",
        "b = [a][index]; b['n'] = 2",
        "a[name] = 2",
        "a.update(other)",
        "a.clear()",
        "[each.update(n=2) for each in [a] if each]",
        "(lambda: a.update(n=2))",
        "a['n'] = open('n.txt').read()",
        "a['n'] = {{'$N:80'}}",
    ],
)
def test_what_unknown_code_may_change_is_unknown(text):
    assert variables(f"a = dict(n=1)\n{text}")["a"]["n"] is UNKNOWN


def test_nothing_runs(tmp_path):
    target = tmp_path / "made"
    variables(f"import os\nos.mkdir({str(target)!r})\nopen({str(target)!r}, 'w')")
    assert not target.exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def f(): pass", "line 1"),
        ("a = 1\nwhile a: pass", "line 2"),
        ("if os.environ: a = 1", "would have to be run"),
        ("with read_base():\n    from .a import *", "read_base"),
        ("a = [0] * 1000\nb = a * 100000", "steps"),
        ("a = dict()\n" + "a = dict(b=a, c=a)\n" * 40, "steps"),
        ("a = [0] * 9000\nfor b in a:\n    for c in a: pass", "steps"),
    ],
)
def test_what_needs_running_or_has_no_end_is_refused(text, words):
    with pytest.raises(NeedsRunningError, match=words):
        variables(text)


_EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "_base_", "_base_.model", "0", "-1", "'n'", "None", "u", "1.5"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *("[{}, *{}]", "dict({}, n={})", "{{{}: {}}}", "({})[{}]", "({})[{}:]", "({}).n"),
                *("({} + {})", "({} * {})", "({} < {})", "[{} for b in ({})]", "len({})"),
                *(f"({{}}).{name}({{}})" for name in ("pop", "get", "update", "append", "extend")),
                *("({}).insert({}, a)", "({}).copy()", "deepcopy({})", "max({}, {})"),
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)
_STATEMENTS = st.builds(
    str.format,
    st.sampled_from(["a = {}", "a += {}", "b[{}] = {}", "({}).n = {}", "del a[{}]", "a, b = {}"]),
    _EXPRESSIONS,
    _EXPRESSIONS,
)


@given(st.lists(_STATEMENTS, max_size=4))
def test_any_code_is_read_or_refused(lines):
    try:
        found = variables("\n".join(["a = [1, dict(n=2)]", "b = dict(n=a)", *lines]))
    except (NeedsRunningError, RecursionError):
        return
    assert "model" in found or "pop" in "".join(lines)
