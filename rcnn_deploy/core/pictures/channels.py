"""Which of a picture's channels the network sees."""

from __future__ import annotations

import numbers
from collections.abc import Sequence

import numpy as np

from rcnn_deploy.core.errors import InputError, close_match_hint, listing
from rcnn_deploy.core.pictures.picture import Picture

Channels = tuple[int | str, ...]  # numbers from 1, or stored names
ChannelChoice = str | int | Sequence[int | str] | None

_HOW = "with --channels, or channels=[...] in Python"


class ChannelError(InputError):
    """It isn't clear which of a picture's channels to use, or it lacks a chosen one."""


def read_channels(choice: ChannelChoice) -> Channels:
    """What a user typed or passed, such as "3,2,1", ["DAPI"] or 3."""
    if choice is None:
        return ()
    if isinstance(choice, str):
        items: Sequence[object] = choice.strip().removeprefix("[").removesuffix("]").split(",")
    else:
        items = choice if isinstance(choice, list | tuple | range | np.ndarray) else [choice]
    channels = tuple(map(_read_channel, items))
    if len(channels) not in (1, 3) and (channels or isinstance(choice, str)):
        raise InputError(
            f"--channels takes one channel for grey, or three for red, green and blue, not "
            f"{len(channels)}. To use two, repeat one: --channels 1,2,2."
        )
    return channels


def _read_channel(item: object) -> int | str:
    if isinstance(item, str):
        item = item.strip()
        if item.removeprefix("-").isdecimal() and len(item) < 10:
            item = int(item)
        elif 0 < len(item) <= 500:
            return item
    if isinstance(item, numbers.Integral) and not isinstance(item, bool) and int(item) >= 1:
        return int(item)
    raise InputError(f"A channel is a number from 1 up, or a stored name, not {item!r:.60}.")


def unasked_channels(picture: Picture) -> tuple[int, ...] | None:
    """The indices of the channels to use if nobody chose, or None if that would be a guess."""
    others = tuple(i for i in range(len(picture.channel_names)) if i != picture.alpha)
    # A map's further bands, such as infrared, are no part of how it looks. But the channels of a
    # micrograph are often tagged as colours by a library's default.
    if picture.colours and (len(others) == 3 or picture.is_georeferenced):
        return picture.colours
    return others if len(others) in (1, 3) else None


def is_grey(picture: Picture) -> bool:
    return len(unasked_channels(picture) or ()) == 1


def find_channels(picture: Picture, channels: Channels, remembered: bool) -> tuple[int, ...]:
    """The indices of the one or three channels to use.

    remembered: they are a model's own, so a grey picture can stand in for them.
    """
    if not channels:
        if (unasked := unasked_channels(picture)) is None:
            raise ChannelError(f"{_describe(picture)}. Choose one or three {_HOW}.")
        return unasked
    if remembered and is_grey(picture):
        return find_channels(picture, (), remembered)
    indices = []
    for channel in channels:
        matches = _matches(picture, channel)
        if len(matches) != 1:
            whose = "The model was trained on" if remembered else "You asked for"
            fault = "several have that name" if matches else "there is no such channel"
            names = filter(None, picture.channel_names)
            hint = "" if matches else close_match_hint(str(channel), names)
            raise ChannelError(
                f"{_describe(picture)}. {whose} channel {channel}, but {fault}.{hint} "
                f"Choose others {_HOW}."
            )
        indices += matches
    return tuple(indices)


def _matches(picture: Picture, channel: int | str) -> list[int]:
    names = picture.channel_names
    if isinstance(channel, int):
        return [channel - 1] if channel <= len(names) else []
    exact = [i for i, name in enumerate(names) if name == channel]
    return exact or [i for i, name in enumerate(names) if name.casefold() == channel.casefold()]


def _describe(picture: Picture) -> str:
    names = picture.channel_names
    listed = (f"{n} ({name})" if name else n for n, name in enumerate(names, start=1))
    return f"{picture.name} has {len(names)} channel{'s' * (len(names) > 1)}: {listing(listed, 64)}"
