"""The reader against Python itself: it may say "unknown", but never give a different value."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy.checkpoints.matterport.config import read_config
from rcnn_deploy.checkpoints.matterport.settings import build_spec, settle_config
from rcnn_deploy.checkpoints.matterport.weights import MatterportLayers
from rcnn_deploy.checkpoints.script.reader import Script
from rcnn_deploy.checkpoints.script.values import UNKNOWN, attribute_of
from rcnn_deploy.checkpoints.tensor_files.hdf5 import open_arrays
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.matterport.test_python_config import CONSTRUCTOR, SCRIPT

IMPORTS = "import math\nimport numpy as np\n"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("script") / "script.py"


def read(path, code):
    """The value of X in the file's last class."""
    path.write_text(IMPORTS + code)
    script = Script(path, "mrcnn", {}, "")
    return script.resolve(attribute_of(script.classes[-1], "X"))


def run(code, **names):
    exec(code, scope := {"np": np, "math": math, **names})
    return scope["A"].X


@pytest.mark.parametrize(
    "expression",
    [
        "(1 + 2) * 2 ** 7 // 3 % 100 - -1",
        "1 << 9",
        "sorted(np.array([3, 1]).copy())",
        "int(math.ceil(700 / 64)) * 64",
        "round(2 / 3, 2)",
        "[0.1] * 2 + [0.2] * 2",
        "(1, 2, 3)[::-1]",
        "tuple(8 * 2 ** i for i in range(6) if i != 2)",
        "tuple(4 * 2 ** np.arange(1, 6))",
        "np.divide((32, 64), 4).tolist()",
        "(np.array([1.9, 2.9]) * 2).astype(np.int32)",
        "np.array([1, 2], dtype=np.float32) / 4",
        "np.zeros(3) + np.mean([1, 2])",
        "{'side': 512, 'path': print}['side']",
        "max(len(['a']), sum([1, 2]), abs(-2))",
        "None or 0 or ('a' if 2 in (1, 2) and not False else 'b')",
    ],
)
def test_what_configs_hold_is_read(path, expression):
    code = f"class A: X = {expression}"
    assert np.array_equal(read(path, code), run(code))


@pytest.mark.parametrize(
    "code",
    [
        "class L: X = 1\nclass M(L): pass\nclass R(L): X = 2\nclass A(M, R): pass",
        "N = 1\nclass A:\n X = N\nN = 2",
        "a, b, c = 1, 2, 3\nc += b\nclass A:\n X: int = c",
        "class B: Y = 3\nclass A:\n X = 1\nA.X = B.Y",
        "if 1 > 2: N = 1\nelif 2: N = 2\nelse: N = 3\nclass A: X = N",
        "try:\n N = 4\nexcept ImportError:\n pass\nclass A: X = N",
        "N = 1\nclass B:\n N = 2\n class C: Y = N\nclass A: X = B.C.Y",
    ],
)
def test_statements(path, code):
    assert read(path, code) == run(code)


@pytest.mark.parametrize(
    "code",
    [
        "N = 1\nif flag: N = 2",
        "N = 1\nfor i in range(3): N *= 2",
        "N = [1]\nN.append(2)",
        "N = [1]\nN[0] = 2",
        "N = [1]\nalias = N\nalias.append(2)",
        "N = np.ones(2)\nalias = N\nalias *= 2",
        "N = 1\ndef grow():\n global N\n N = 2",
        "N = 1\nwith open(name) as N: pass",
        "def int(x): return 5\nN = int(1)",
        "D = {'n': 1}\ndef grow(): D['n'] = 2\ngrow()\nN = D['n']",
        "D = {'n': 1}\ndef grow(d): d.update(n=2)\ngrow(D)\nN = D['n']",
        "from elsewhere import merge\nD = {'n': 1}\nmerge(D)\nN = D['n']",
        "N = 1\nprint(N := 2)",
        "N = np.ones(2)\nN = np.sqrt(4 * N, N)",
        "N = 1 / 0",
        "N = 9 ** 9 ** 9",
        "N = 1 << 10 ** 12",
        "N = [0] * 10 ** 12",
        "N = 'x' * 10 ** 12",
        "N = '%9999999999d' % 1",
        "N = round(5, -10 ** 12)",
        "N = list(range(10 ** 12))",
        "N = np.zeros(10 ** 12)",
        "N = 2\n" + "N = N * N\n" * 60,
        "N = (1, 1)\n" + "N = (N, N)\n" * 60,
    ],
    ids=lambda code: code[:40],
)
def test_what_cannot_be_known_or_is_too_large_is_unknown(path, code):
    value = read(path, f"{code}\nclass A: X = N")
    assert value is UNKNOWN


@pytest.mark.parametrize(
    "code",
    [
        "N = [[[i for i in range(9999)] for j in range(9999)] for k in range(9999)]",
        "class A(Config):\n def __init__(self): A(); A()\nA()",
        "class A(Config): pass\n" + "class A(A): pass\n" * 100,
        "N = 1" + " + 1" * 900,
    ],
    ids=["loops", "recursion", "ancestors", "nesting"],
)
def test_endless_work_is_refused(write, code):
    with pytest.raises(InputError, match=r"too intricate|nested too deeply"):
        read_config(write(code))


NAME = st.sampled_from(["a", "b"])
EXPRESSION = st.recursive(
    NAME | st.sampled_from(["0", "1", "3", "-2", "0.5", "flag"]),
    lambda part: st.builds(
        str.format,
        st.sampled_from(
            [f"({{}} {op} {{}})" for op in ("+", "-", "*", "/", "//", "%", "<", "==", "and", "or")]
            + ["max({}, {})", "({} if {} else 7)", "[{}, {}][1]", "int({} + {})"]
        ),
        part,
        part,
    ),
    max_leaves=4,
)


def block(statements):
    return st.lists(statements, min_size=1, max_size=3).map(
        lambda lines: " " + "\n".join(lines).replace("\n", "\n ")
    )


STATEMENT = st.recursive(
    st.builds("{} {} {}".format, NAME, st.sampled_from(["=", "+="]), EXPRESSION),
    lambda inner: (
        st.builds("if {}:\n{}".format, EXPRESSION, block(inner))
        | st.builds("if {}:\n{}\nelse:\n{}".format, EXPRESSION, block(inner), block(inner))
        | st.builds("for _ in range(flag * 2):\n{}".format, block(inner))
    ),
    max_leaves=4,
)


@settings(max_examples=150)
@given(st.lists(STATEMENT, max_size=3), EXPRESSION)
def test_a_value_that_is_read_is_the_one_python_gives(path, statements, result):
    code = "\n".join(["a, b = 2, 5", *statements, f"class A: X = {result}"])
    try:
        outcomes = [run(code, flag=flag) for flag in (0, 1)]
    except ArithmeticError:
        return
    value = read(path, code)
    assert outcomes == [value, value] or (value is UNKNOWN and "flag" in code)


PIECES = (
    *(
        "None",
        "-1",
        "1e999",
        "''",
        "()",
        "{}",
        "[[1], 2]",
        "self",
        "np",
        "A",
        "Config",
        "*a",
        "b''",
    ),
    *("lambda: 0", "np.array([])", "np.ones(3)", "A()", "super()", "2 ** 62", "x.y", "{1: [2]}"),
    *("IMAGE_RESIZE_MODE", "TRAIN_BN", "BACKBONE", "MASK_SHAPE", "RPN_ANCHOR_SCALES", "__init__"),
)


def mutated(rng):
    """A valid script with a few words or lines changed."""
    lines = rng.choice([SCRIPT.format(extra=""), CONSTRUCTOR + "c = A(1)"]).splitlines()
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(lines))
        head, equals, _ = lines[at].partition(" = ")
        indent = head[: len(head) - len(head.lstrip())]
        one, two = rng.choices(PIECES, k=2)
        value = rng.choice(
            [one, f"({one}, {two})", f"{one} * {two}", f"max({one})", f"{one}[{two}]"]
        )
        if equals:
            target = rng.choice([head, indent + rng.choice(PIECES[-6:]), f"{indent}{two}.TRAIN_BN"])
            lines[at] = f"{target} = {value}"
        elif rng.random() < 0.3:
            lines[at] = lines[at].replace(rng.choice(["Config", "self", "A", "side"]), one)
    return "\n".join(lines)


def spec_from(argument, net):
    settings, _ = settle_config(read_config(argument), net, None)
    return build_spec(settings, net, ("a",), argument)


def test_damaged_scripts_give_a_spec_or_a_clean_error(path, h5):
    with open_arrays(h5) as file:
        net = MatterportLayers(file)
    rng, outcomes = random.Random(0), set()
    for _ in range(400):
        path.write_text(mutated(rng))
        try:
            spec_from(str(path) + rng.choice(["", ":A", ":KiteConfig"]), net)
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
