import pytest

from rcnn_deploy.checkpoints.class_names import read_class_names
from rcnn_deploy.checkpoints.matterport.config import read_config
from rcnn_deploy.core.errors import InputError

SCRIPT = """
import os, sys
import numpy as np
ROOT = os.path.abspath("..\\data")
sys.path.append(ROOT)
from mrcnn.config import Config
from mrcnn import model as modellib, utils
LABELS = open("labels.txt").read().split()
SIDE = 2 ** 9

class Paths:
    NUM_CLASSES = 7

class KiteConfig(Config):
    NAME = "kite"
    NUM_CLASSES = 1 + len(LABELS)
    STEPS_PER_EPOCH = len(os.listdir(ROOT)) // 2
    IMAGE_MAX_DIM = SIDE
    IMAGE_MIN_DIM = IMAGE_MAX_DIM - 64
    MEAN_PIXEL = np.array([0.5, 0.25, 1]) * 200

class KiteDataset(utils.Dataset):
    def load(self, config):
        self.IMAGE_MAX_DIM = config.IMAGE_MAX_DIM // 2
        for key, value in vars(config).items():
            setattr(self, key, value)

if __name__ == "__main__":
    args = parse()
    if args.command == "train":
        config = KiteConfig()
    else:
        class InferenceConfig(KiteConfig):
            GPU_COUNT = 1
            {extra}
        config = InferenceConfig()
    config.LEARNING_RATE = args.rate
    model = modellib.MaskRCNN(mode="training", config=config)
"""
KITE = {"IMAGE_MAX_DIM": 512, "IMAGE_MIN_DIM": 448, "MEAN_PIXEL": (100, 50, 200)}


def test_a_whole_training_script(write):
    config = read_config(write(SCRIPT.format(extra="")))
    assert (config.values, config.notes) == (KITE, [])


def test_nothing_runs(write, tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    write(f"{touch}\nSIDE = 256", "sizes.py")
    script = (
        f"import sizes\n{touch}\nclass A(Config):\n NAME = {touch}\n IMAGE_MIN_DIM = sizes.SIDE"
    )
    assert read_config(write(script)).values == {"IMAGE_MIN_DIM": 256}
    assert not (tmp_path / "ran").exists()


def test_classes_that_disagree_are_shown_with_the_way_to_choose(write):
    path = write(SCRIPT.format(extra="DETECTION_MIN_CONFIDENCE = 0"))
    with pytest.raises(InputError, match="disagree on DETECTION_MIN_CONFIDENCE") as error:
        read_config(path)
    assert f"--config {path}:KiteConfig    (DETECTION_MIN_CONFIDENCE = 0.7)" in str(error.value)
    assert read_config(f"{path}:KiteConfig").values == KITE
    assert read_config(f"{path}:InferenceConfig").values == KITE | {"DETECTION_MIN_CONFIDENCE": 0}


@pytest.mark.parametrize("extra", ["RPN_ANCHOR_RATIOS = (0.5, 1.0, 2.0)", "TRAIN_BN = None"])
def test_another_spelling_of_a_value_is_no_disagreement(write, extra):
    assert read_config(write(SCRIPT.format(extra=extra))).values.items() > KITE.items()


def test_an_unreadable_value_is_named_with_its_line(write):
    path = write(SCRIPT.format(extra="RPN_NMS_THRESHOLD = args.nms"))
    message = r"RPN_NMS_THRESHOLD \(train.py, line 35\) can't be read.*FILE:CLASS.*:KiteConfig"
    with pytest.raises(InputError, match=message):
        read_config(path)
    assert read_config(f"{path}:KiteConfig").values == KITE


def test_an_inference_class_settles_a_crop_config(write):
    config = read_config(
        write("""
        class Cells(Config):
            IMAGE_RESIZE_MODE = "crop"
            IMAGE_MAX_DIM = unknowable()
            RPN_NMS_THRESHOLD = 0.9
        class CellsInference(Cells):
            IMAGE_RESIZE_MODE = "pad64"
            RPN_NMS_THRESHOLD = 0.6
        """)
    )
    assert config.values == {"IMAGE_RESIZE_MODE": "pad64", "RPN_NMS_THRESHOLD": 0.6}
    assert "Read CellsInference" in config.notes[0]


def test_a_forks_own_defaults_are_read_from_its_checkout(write):
    write(
        "class Config(object):\n IMAGE_MIN_DIM = 1024\n DETECTION_MAX_INSTANCES = 35\n",
        "mrcnn/config.py",
    )
    script = "from mrcnn.config import Config\nclass A(Config): IMAGE_MIN_DIM = 64"
    config = read_config(write(script, "samples/kite/kite.py"))
    assert config.values == {"IMAGE_MIN_DIM": 64, "DETECTION_MAX_INSTANCES": 35}
    assert "config.py" in config.notes[0]


@pytest.mark.parametrize(
    "start",
    [
        "from kite import KiteConfig as Base",
        "import kite\nBase = kite.KiteConfig",
        "from .kite import *\nBase = KiteConfig",
        "from . import kite\nconfig = kite.KiteConfig()\nBase = config.__class__",
    ],
)
def test_a_base_class_in_a_neighbouring_file(write, start):
    script = write(f"{start}\nclass Mine(Base): GPU_COUNT = 1", "detect.py")
    with pytest.raises(InputError, match=r"Mine inherits from Base, whose .* can't be found"):
        read_config(script)
    write(SCRIPT.format(extra="IMAGE_MAX_DIM = 64"), "kite.py")
    assert read_config(script).values == KITE


def test_a_base_that_does_not_parse_is_not_replaced_by_defaults(write):
    write("class Config: IMAGE_MIN_DIM = (", "config.py")
    with pytest.raises(InputError, match="inherits from Config"):
        read_config(write("from config import Config\nclass A(Config): pass"))


def test_a_file_called_config_does_not_import_itself(write):
    script = "from config import Config\nclass A(Config): PRE_NMS_LIMIT = 9"
    assert read_config(write(script, "config.py")).values == {"PRE_NMS_LIMIT": 9}


def test_a_pasted_base_config_is_no_rival(write):
    script = (
        "class Config:\n IMAGE_MIN_DIM = 1\n PRE_NMS_LIMIT = 2\nclass A(Config): IMAGE_MIN_DIM=3"
    )
    assert read_config(write(script)).values == {"IMAGE_MIN_DIM": 3, "PRE_NMS_LIMIT": 2}


CONSTRUCTOR = """
class A(Config):
    def __init__(self, classes, side=256, limit=None):
        self.num_classes = self.NUM_CLASSES = classes
        self.IMAGE_MIN_DIM = side
        if limit is not None:
            self.IMAGE_MIN_DIM = min(side, limit)
        super().__init__()
class B(A):
    def __init__(self):
        super(B, self).__init__(count(), limit=32)
class C(A):
    def __init__(self):
        A.__init__(self, 3, 96)
"""


@pytest.mark.parametrize(
    ("use", "name", "side"),
    [
        ("", "A", 256),
        ("", "B", 32),
        ("", "C", 96),
        ("MaskRCNN(config=A(n, 128))", "A", 128),
        ("config = A(n, side=128)\nconfig.IMAGE_MIN_DIM *= 3", "A", 384),
        ("def main():\n if bad: return\n c = A(n)\n c.IMAGE_MIN_DIM = 64", "A", 64),
        ("config = A(n)\nsetattr(config, 'IMAGE_MIN_DIM', 64)", "A", 64),
    ],
)
def test_constructors_and_later_assignments(write, use, name, side):
    assert read_config(f"{write(CONSTRUCTOR + use)}:{name}").values["IMAGE_MIN_DIM"] == side


@pytest.mark.parametrize("use", ["A(n, args.side)", "A(n, 64); A(n, 128)", "A(**options)"])
def test_constructor_arguments_that_are_not_one_known_value(write, use):
    with pytest.raises(InputError, match=r"IMAGE_MIN_DIM.* can't be read"):
        read_config(write(CONSTRUCTOR + use) + ":A")


@pytest.mark.parametrize(
    "change",
    [
        "if args.small: config.IMAGE_MIN_DIM = 64",
        "config.IMAGE_MIN_DIM = args.side",
        "def tweak(model): model.config.IMAGE_MIN_DIM = 64",
        "for side in sides: A.IMAGE_MIN_DIM = side",
        "for key in options: setattr(config, key, options[key])",
        "config.__dict__.update(options)",
        "config.RPN_ANCHOR_RATIOS[0] = 3",
    ],
)
def test_a_change_at_run_time_needs_the_class_to_be_named(write, change):
    path = write(f"class A(Config): IMAGE_MIN_DIM = 128\nconfig = A()\n{change}")
    with pytest.raises(InputError, match=r"line 3 may change .*train\.py:A"):
        read_config(path)
    config = read_config(f"{path}:A")
    assert config.values == {"IMAGE_MIN_DIM": 128}
    assert "taken as it is written" in config.notes[0]


@pytest.mark.parametrize(
    ("typed", "key"),
    [
        ("IMAGE_MAX_DIMM", "IMAGE_MAX_DIM"),
        ("IMAGE_MXA_DIM", "IMAGE_MAX_DIM"),
        ("MAX_IMAGE_DIM", "IMAGE_MAX_DIM"),
        ("image_max_dim", "IMAGE_MAX_DIM"),
        ("RPN_ANCHOR_SCALE", "RPN_ANCHOR_SCALES"),
        ("DETECTION_NMS_THRESH", "DETECTION_NMS_THRESHOLD"),
        ("DETECTION_MIN_CONFIDANCE", "DETECTION_MIN_CONFIDENCE"),
        ("MEAN_PIXLE", "MEAN_PIXEL"),
        ("NUM_CLASES", "NUM_CLASSES"),
    ],
)
def test_a_mistyped_key_gets_a_hint(write, typed, key):
    with pytest.raises(InputError, match=rf"line 2: .* {typed}\. Did you mean {key}\?"):
        read_config(write(f"class A(Config):\n {typed} = 1"))


def test_a_users_own_attributes_only_get_a_note(write):
    own = "IMAGE_DIR IMAGE_MAX_SCALE NUM_EPOCHS RPN_ANCHOR_SCALES_2 MASK_THRESHOLD STEPS_PER_EPOC"
    body = "".join(f" {name} = load()\n" for name in [*own.split(), "IMAGE_MAX_DIMS"])
    config = read_config(write(f"class A(Config):\n{body}print(A.IMAGE_MAX_DIMS)"))
    assert config.values == {}
    assert all(name in config.notes[0] for name in own.split())
    assert "did you mean STEPS_PER_EPOCH" in config.notes[0]


SIZED = "class A(Config):\n def __init__(self, side=384): self.IMAGE_MAX_DIM = side\n"


@pytest.mark.parametrize(
    "use",
    [
        "def build(kind, options): return kind(**options)\nbuild(A, {'side': 512})",
        "functools.partial(A, side=512)()",
        "KINDS = {'a': A}\nKINDS[name](512)",
        "for kind in [A]: kind(512)",
        "(A if big else other)(512)",
        "if big: K = A\nelse: K = other\nK(512)",
        "side = 384\nmake = lambda side: A(side)",
        "configs = {n: A(n) for n in sizes}",
        "def kind(): return A\nkind()(512)",
    ],
)
def test_a_constructor_called_through_a_wrapper_is_refused(write, use):
    for suffix in ("", ":A"):
        with pytest.raises(InputError, match=r"IMAGE_MAX_DIM \(train.py, line 2\) can't be read"):
            read_config(write(SIZED + use) + suffix)


HELPERS = """
def enlarge(c): c.IMAGE_MAX_DIM = 512
class Tools:
    @staticmethod
    def enlarge(c): c.IMAGE_MIN_DIM = 512
"""


@pytest.mark.parametrize(
    ("code", "place"),
    [
        ("def put(o, **k):\n for n in k: setattr(o, n, k[n])\nput(A(), **k)", "train.py, line 3"),
        ("from helpers import enlarge\nenlarge(A())", "helpers.py, line 2"),
        ("import patch", "patch.py, line 2"),
        ("from absent import override\noverride(A(), args)", "train.py, line 3"),
        ("import absent\nconfig = A() if a else A()\nabsent.merge(config)", "train.py, line 4"),
        ("B = type('B', (A,), {'IMAGE_MAX_DIM': 512})", "train.py, line 2"),
        ("@sized(512)\nclass B(A): pass", "train.py, line 2"),
        ("class B(A, metaclass=Sized): pass", "train.py, line 2"),
        ("@dataclass\nclass B(A): PRE_NMS_LIMIT: int = 6000\nB(512)", "train.py, line 4"),
        ("class B(A):\n @staticmethod\n def f(c): c.TRAIN_BN = 1", "train.py, line 4"),
        ("class Job:\n def __init__(self, c): c.IMAGE_MAX_DIM = 512", "train.py, line 3"),
        ("globals().update(options)", "train.py, line 2"),
    ],
)
def test_a_change_through_a_wrapper_is_refused_with_its_line(write, code, place):
    write(HELPERS, "helpers.py")
    write("from mrcnn.config import Config\nConfig.IMAGE_MAX_DIM = size()", "patch.py")
    with pytest.raises(InputError, match=f"{place} may change"):
        read_config(write(f"class A(Config): NAME = 'a'\n{code}"))


def test_ordinary_uses_of_a_config_raise_no_doubt(write):
    script = """
        import copy, pickle, numpy as np
        import model as modellib
        from mrcnn import utils
        from mrcnn.config import Config
        SCALES = [8, 16, 32, 64, 128]
        rows = np.append([], 1)
        class A(Config):
            RPN_ANCHOR_SCALES = SCALES
            MEAN_PIXEL = np.ones(3)
            def __init__(self):
                super(A, self).__init__()
        class Shapes(utils.Dataset):
            IMAGE_MAX_DIM = 64
        config = A()
        config.PRE_NMS_LIMIT = 9
        assert isinstance(config, A)
        print(A, SCALES)
        pickle.dumps(config)
        utils.generate_pyramid_anchors(config.RPN_ANCHOR_SCALES)
        modellib.load_image_gt(Shapes(), config)
        modellib.MaskRCNN(config=config)
    """
    scales = {"RPN_ANCHOR_SCALES": (8, 16, 32, 64, 128)}
    assert read_config(write(script)).values == scales | {
        "MEAN_PIXEL": (1, 1, 1),
        "PRE_NMS_LIMIT": 9,
    }


@pytest.mark.parametrize(
    ("start", "files"),
    [
        ("from parts import Config", {"parts/__init__.py": "{}"}),
        ("from parts import Config", {"parts/__init__.py": "from .a import *", "parts/a.py": "{}"}),
        (
            "from parts.a import Config",
            {"parts/a.py": "from . import Config", "parts/__init__.py": "{}"},
        ),
        (
            "from parts.a import Config",
            {"parts/a.py": "from config import Config", "config.py": "{}"},
        ),
    ],
)
def test_a_packages_config_is_not_taken_for_matterports(write, start, files):
    script = write(f"{start}\nclass A(Config): GPU_COUNT = 1")
    with pytest.raises(InputError, match="line 2: A inherits from Config"):
        read_config(script)
    for name, text in files.items():
        write(
            text.format("import mrcnn\nclass Config(mrcnn.config.Config): PRE_NMS_LIMIT = 9"), name
        )
    assert read_config(script).values == {"PRE_NMS_LIMIT": 9}


def test_object_classes_are_asked_for_and_not_confused_with_configs(write):
    adding = "class Data(utils.Dataset):\n def load(s):\n  for n in names: s.add_class('a', n, n)\n"
    path = write(adding + "class A(Config): pass\nclass B(A): IMAGE_MIN_DIM = 64")
    with pytest.raises(InputError, match=r"(?s)Config subclasses .* disagree.*give --classes"):
        read_config(path)
    with pytest.raises(InputError, match=r"adds its classes when it runs.*--classes cat,dog"):
        read_class_names(path, 5)
