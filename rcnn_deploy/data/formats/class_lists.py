"""Text files with a class on each line, whose place in the file is its number."""

import re
from collections.abc import Sequence, Set
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files.parsing import read_text

# "#" and "#8 screw" may be classes.
COMMENT = re.compile(r"#(\s|#|[^\W\d])|//\s")
BACKGROUND = ("_background_", "__background__", "background", "bg")


def read_class_list(path: Path, used: Set[int], *, for_masks: bool = False) -> dict[int, str]:
    """The name of each number. In masks 0 is the background, whether or not it is listed.

    Some tools give blank lines a number and others don't, so the numbers that the labels have
    `used` must tell which way the file was counted.
    """

    def numbered(names: Sequence[str]) -> dict[int, str]:
        if for_masks:
            names = [name for name in names if name != "__ignore__"]
            first = next((i for i, name in enumerate(names) if name), 0)
            has_background = names and fold(names[first]) in BACKGROUND
            names = ["", *names[first + 1 :]] if has_background else ["", *names]
        return {number: name for number, name in enumerate(names) if name}

    lines = [line.strip() for line in read_text(path).splitlines()]
    plain = [line for line in lines if not COMMENT.match(line)]
    bare = [line for line in plain if not line.startswith("#")]
    lists = [plain, bare] if len(plain) == len(lines) else [bare]
    ways = [numbered(way) for names in lists for way in ([n for n in names if n], names)]
    fitting = [way for way in ways if used <= way.keys()]
    if not fitting:
        classes = set(lists[0])
        every_line = numbered([line if line in classes else "" for line in lines])
        return every_line if used <= every_line.keys() else ways[0]
    for way in fitting[1:]:
        for number in sorted(used):
            if way[number] != fitting[0][number]:
                raise InputError(
                    f"In {path}, class {number} is {fitting[0][number]!r:.40} or "
                    f"{way[number]!r:.40}, depending on whether blank and # lines count. Remove "
                    "those lines, or put a plain name on each."
                )
    return fitting[0]
