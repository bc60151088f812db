from graphlib import TopologicalSorter

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import CLASS_NAMES, write_shapes
from rcnn_deploy.training.batching.batches import Batches
from rcnn_deploy.training.settings import resolve_settings
from rcnn_deploy.training.stepping.stepper import Stepper
from tests.networks import SMALL, random_network


@pytest.fixture(scope="module")
def first_step(tmp_path_factory):
    """The weights before and after it, and its graph as it ran, after TensorFlow's rewrites."""
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder, 1, seed=0, size=64)
    network = random_network(SMALL.replace(class_names=CLASS_NAMES))
    settings = resolve_settings({"muon": 2, "frozen_stages": 4, "repeats": 2, "backbone_rate": 0.1})
    batch = Batches(load_dataset(folder), network.spec, settings).batch(0)
    strategy = tf.distribute.get_strategy()
    stepper = Stepper(network.spec, network.arrays(), settings, strategy, tf.float32)
    with context.collect_graphs() as graphs:
        stepper.step({0: batch}, 0.01, source=0)
    return network.arrays(), stepper.network.arrays(), graphs[-1]


def test_the_last_stage_trains_from_kept_features_at_its_own_rate(first_step):
    before, after, _ = first_step

    def moved(prefix):
        return max(np.abs(after[n] - before[n]).max() for n in before if n.startswith(prefix))

    # Adam's first step is as long as its rate.
    assert moved("backbone/stage5/") == pytest.approx(0.001, rel=0.01)
    assert moved("rpn/logits/") == pytest.approx(0.01, rel=0.01)
    assert moved(("backbone/stem/", *(f"backbone/stage{n}/" for n in (2, 3, 4)))) == 0


def test_no_weight_can_change_before_the_step_has_read_it(first_step):
    nodes = {node.name: node for node in first_step[2].node}
    inputs = {n: [i.lstrip("^").split(":")[0] for i in node.input] for n, node in nodes.items()}
    before = {}
    for name in TopologicalSorter(inputs).static_order():
        before[name] = set(inputs[name]).union(*(before[each] for each in inputs[name]))

    reads = [name for name, node in nodes.items() if node.op == "ReadVariableOp"]
    writes = [
        n for n, node in nodes.items() if node.op in ("AssignVariableOp", "ResourceApplyAdam")
    ]
    pairs = [
        (read, write) for read in reads for write in writes if inputs[read][0] == inputs[write][0]
    ]
    assert len(pairs) > len(writes) / 2
    assert [read for read, write in pairs if read not in before[write]] == []
