import json

import pytest

from rcnn_deploy.checkpoints.matterport.config import read_config
from rcnn_deploy.core.errors import InputError

PYTHON = "class ÉtéConfig(Config):  # 画像\n    IMAGE_MIN_DIM = 320\n    MEAN_PIXEL = [1, 2, 3]\n"
TOML = "# 画像\nIMAGE_MIN_DIM = 320\nMEAN_PIXEL = [1, 2, 3]\n"
VALUES = {"IMAGE_MIN_DIM": 320, "MEAN_PIXEL": (1, 2, 3)}


@pytest.mark.parametrize(("text", "name"), [(PYTHON, "my 設定.PY"), (TOML, "my 設定.TOML")])
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("    ", "\t").rstrip().encode(),
    ],
)
def test_files_as_editors_save_them(write, text, name, save):
    assert read_config(write(save(text), name)).values == VALUES


def test_toml_keys_in_any_case(write):
    assert read_config(write(TOML.lower(), "c.toml")).values == VALUES


def test_a_colon_in_a_path_is_not_a_class(write):
    assert read_config(write(PYTHON, "run:a/c.py")).values == VALUES
    assert read_config(write(PYTHON, "run:a/c.py") + ":ÉtéConfig").values == VALUES


def test_a_notebook_and_a_script_saved_from_one(write):
    cells = ["%%bash\ncd Mask_RCNN && ls -l", "!pip install imgaug\n%cd x\nimport os", PYTHON]
    notebook = [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]
    notebook.append({"cell_type": "markdown", "source": "class Other(Config): pass"})
    assert read_config(write(json.dumps({"cells": notebook}), "c.ipynb")).values == VALUES
    assert read_config(write("\n".join(cells[1:]))).values == VALUES


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("IMAGE_MAX_DIMM = 512", "c.toml", "Did you mean IMAGE_MAX_DIM"),
        ("[config]\nIMAGE_MAX_DIM = 512", "c.toml", r"no \[heading\]"),
        ("TRAIN_BN = False", "c.toml", "not valid TOML.*line 1.*TRAIN_BN = false"),
        ("", "c.toml", "is empty"),
        ("pool_size = 7\nPOOL_SIZE = 7", "c.toml", "twice"),
        ("a." * 5000 + "b = 1", "c.toml", "far longer"),
        ("NAME = " + "[" * 5000, "c.toml", "not valid TOML"),
        (TOML.encode("utf-16"), "c.toml", "UTF-8"),
        (PYTHON.encode("utf-16"), "c.py", "UTF-8"),
        ("x = 1\nclass = 2", "c.py", "not valid Python 3: line 2"),
        ("x = " + "-" * 100_000 + "1", "c.py", "not valid Python 3"),
        ("#" * 1_000_001, "c.py", "limit of 1,000,000"),
        (TOML, "c.py", r"no subclass.*\.toml"),
        ("[]", "c.ipynb", "not a Jupyter notebook"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_unusable_files(write, text, name, message):
    with pytest.raises(InputError, match=message):
        read_config(write(text, name))


def test_unusable_arguments(write, tmp_path):
    for argument, message in [
        ("cocco", "Did you mean coco"),
        (f"{tmp_path}/absent.py:Mine", r"no file at .*absent\.py\. "),
        (str(tmp_path), "no file at"),
        ("x" * 5000, "no file at"),
        (write(TOML, "c.toml") + ":Mine", "no classes"),
        (write(PYTHON) + ":EtéConfig", "Did you mean ÉtéConfig"),
    ]:
        with pytest.raises(InputError, match=message):
            read_config(argument)


@pytest.mark.parametrize(
    "line",
    [
        "! pip install imgaug",
        "% cd /content",
        "!wget x \\\n  -O y",
        "files = !ls",
        "if x:\n  !ls\ny = (1\n  % z\n  != 2)",
        'print "Loading", x',
        "if x: print '%d' % (1,\n 2)",
    ],
)
def test_an_unrelated_line_that_is_not_python_3(write, line):
    assert read_config(write(f"{line}\n{PYTHON}")).values == VALUES
    with pytest.raises(InputError, match=f"line {len(line.splitlines()) + 2}"):
        read_config(write(f"{line}\n{PYTHON.replace('320', 'f()')}"))
