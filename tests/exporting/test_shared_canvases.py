"""An fp16 file gets shared canvases only if it passes its gate with them."""

import pytest

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.exporting import exporter
from rcnn_deploy.exporting.graphs import checked_bytes
from rcnn_deploy.inference.runtime.session import Session
from tests.networks import SMALL


@pytest.mark.parametrize("passes", [True, False])
def test_the_gate_decides(small_network, small_graph, scenes, tmp_path, monkeypatch, passes):
    judged, convert = [], exporter.convert

    def gated(_, model, float32, held_out):
        both = (Session(content, "cpu") for content in (float32, checked_bytes(model)))
        judged.append(tuple(session.info.spec.shared_canvases for session in both))
        if judged[-1][1] and not passes:
            raise CheckFailedError("It has lost too much.")
        return checked_bytes(model)

    monkeypatch.setattr(exporter.Export, "gated", gated)
    monkeypatch.setattr(exporter.Export, "prove", lambda _, content, *__: content)
    monkeypatch.setattr(
        exporter, "convert", lambda net, *_: small_graph if net is small_network else convert(net)
    )
    info = ModelInfo(spec=SMALL, target="cuda", precision="fp16")
    exporter.Export(small_network, info, scenes).write(tmp_path / "m.onnx")
    assert judged == [(False, True)] + [(False, False)] * (not passes)
    assert Session(tmp_path / "m.onnx", "cpu").info.spec.shared_canvases == passes
