"""From a choice of widths to the narrower network's spec and weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from rcnn_deploy.core.spec.layers import LayerTable
from rcnn_deploy.narrowing.bases import Basis, Moments, decoder, encode
from rcnn_deploy.narrowing.blocks import keep_shifts, without_blocks
from rcnn_deploy.narrowing.groups import ChannelGroup
from rcnn_deploy.narrowing.widths import Cut
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.network.units import Unit


def apply_cut(
    network: MaskRCNN,
    groups: Sequence[ChannelGroup],
    bases: Sequence[Basis],
    moments: Mapping[str, Moments],
    cut: Cut,
) -> MaskRCNN:
    spec, arrays = network.spec, network.arrays()
    # Every width is spelt out, since a layer's usual one may follow the pyramid's.
    widths = spec.layer_widths | {
        layer.name: cut.widths.get(group.name, group.width) * layer.width // group.width
        for group in groups
        for layer in group.writers
    }
    narrowed = [pair for pair in zip(groups, bases, strict=True) if pair[0].name in cut.widths]
    for unit in network.all_units():
        if any(group.is_linear and unit.layer in group.writers for group, _ in narrowed):
            _fold_norm(arrays, unit)
    for group, basis in narrowed:
        _narrow_group(network.table, arrays, group, basis.encoder(cut.widths[group.name]), moments)

    levels = [layer.name for layer in network.table.layers("pyramid") if layer.role == "level"]
    pyramid_width = max(widths.pop(name, spec.pyramid_width) for name in levels)
    for layer in network.table.layers("pyramid"):
        if layer.role == "lateral":
            widths.setdefault(layer.name, layer.width)
    keep_shifts(network.table, cut.blocks, arrays)
    settings, names = without_blocks(spec, cut.blocks)
    widths = {names[name]: width for name, width in widths.items() if name in names}
    arrays = {
        f"{names[step.name]}/{kind}": arrays[f"{step.name}/{kind}"]
        for step in network.table.weighted()
        if step.name in names
        for kind in step.weights
    }
    spec = spec.replace(layer_widths=widths, pyramid_width=pyramid_width, **settings)
    return MaskRCNN.from_arrays(spec, arrays, network.training_photos)


def _narrow_group(
    table: LayerTable,
    arrays: dict[str, np.ndarray],
    group: ChannelGroup,
    encoder: np.ndarray,
    moments: Mapping[str, Moments],
) -> None:
    """A dense layer's rows or columns may hold several pixels, each with all of the channels.

    So it is with attention's queries, keys and values.
    """
    for layer in group.writers:
        for kind in layer.weights:
            whole = arrays[f"{layer.name}/{kind}"]
            # A norm's scale can't be mixed, but `_fold_norm` has made it the same for all.
            is_scale = encoder.ndim > 1 and kind in ("gamma", "variance")
            own = np.arange(encoder.shape[-1]) if is_scale else encoder
            narrow = encode(whole.reshape(-1, group.width), own)
            arrays[f"{layer.name}/{kind}"] = narrow.reshape(*whole.shape[:-1], -1)
    if group.attention and group.attention.relative:
        name, heads = f"{group.attention.name}/by_step", encoder[:: group.head_width]
        arrays[name] = arrays[name][:, heads // group.head_width]
    measured = [moments[layer.name] for layer in group.readers if layer.name in moments]
    for layer in group.readers:
        kernel = arrays[f"{layer.name}/kernel"]
        estimate = decoder(moments.get(layer.name, measured[0]).values, encoder)
        rows = kernel.reshape(-1, table.steps[layer.sources[0]].width, kernel.shape[-1])
        narrow = np.concatenate([estimate @ rows[:, : group.width], rows[:, group.width :]], 1)
        arrays[f"{layer.name}/kernel"] = narrow.reshape(*kernel.shape[:-2], -1, kernel.shape[-1])


def _fold_norm(arrays: dict[str, np.ndarray], unit: Unit) -> None:
    """Leave the layer's batch norm with nothing to do but to add the bias."""
    if unit.layer.norm == "batch":
        kernel, bias = map(np.asarray, unit.folded())
        ones = np.ones_like(bias)
        own = {"kernel": kernel, "beta": bias, "mean": 0 * ones, "variance": ones}
        own["gamma"] = ones * (1 + unit.norms.norm_epsilon) ** 0.5
        arrays |= {f"{unit.layer.name}/{kind}": values for kind, values in own.items()}
