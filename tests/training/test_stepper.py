from graphlib import TopologicalSorter

import tensorflow as tf
from tensorflow.python.eager import context

from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import CLASS_NAMES, write_shapes
from rcnn_deploy.training.batching.batches import Batches
from rcnn_deploy.training.settings import resolve_settings
from rcnn_deploy.training.stepper import Stepper
from tests.networks import SMALL, random_network


def test_no_weight_can_change_before_the_step_has_read_it(tmp_path):
    write_shapes(tmp_path, 1, seed=0, size=64)
    network = random_network(SMALL.replace(class_names=CLASS_NAMES))
    settings = resolve_settings({"muon": 2, "frozen_stages": 5})
    batch = Batches(load_dataset(tmp_path), network.spec, settings).batch(0)
    strategy = tf.distribute.get_strategy()
    stepper = Stepper(network.spec, network.arrays(), settings, strategy, tf.float32)
    with context.collect_graphs() as graphs:  # As they run, after TensorFlow's rewrites.
        stepper.step({0: batch}, 0.01, source=0)
    nodes = {node.name: node for node in graphs[-1].node}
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
    assert len(pairs) > len(stepper.trained)
    assert [read for read, write in pairs if read not in before[write]] == []
