"""Taking out of a file what `export --paste` added to it."""

from __future__ import annotations

import json

from rcnn_deploy.core import contract
from rcnn_deploy.core.graph.editing import (
    drop_unused,
    input_of,
    parse,
    producer_of,
    serialise,
    stage_of,
)


def without_pasting(content: bytes) -> bytes:
    model = parse(content)
    graph = model.graph
    graph.outputs[:] = [value for value in graph.outputs if value.name != contract.INSTANCES]
    for index, output in enumerate(graph.outputs):
        source = output
        while stage_of(producer_of(source)) == contract.PASTE_STAGE:
            source = input_of(producer_of(source))
        source.name, output.name = output.name, source.name
        graph.outputs[index] = source
    graph.inputs[:] = [value for value in graph.inputs if value.name != contract.PASTE]
    drop_unused(model)
    fields = json.loads(model.metadata_props[contract.METADATA_KEY])
    model.metadata_props[contract.METADATA_KEY] = json.dumps(fields | {"paste": False})
    return serialise(model)
