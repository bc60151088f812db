"""Class names that are other spellings of one another."""

import re
import unicodedata


def same_letters(first: str, second: str) -> bool:
    """Whether they differ only in case, accents, spaces, hyphens or underscores."""
    numbers = [re.findall(r"\d+", name) for name in (first, second)]  # "1-2" is not "12".
    return "".join(_words(first)) == "".join(_words(second)) and numbers[0] == numbers[1]


def resembles(first: str, second: str) -> bool:
    """Whether one may be the other, its plural or a slip of one key. It may be another word too."""
    if same_letters(first, second):
        return True
    if _series_marks(first) != _series_marks(second):
        return False
    a, b = sorted(("".join(_words(first)), "".join(_words(second))), key=len)
    return b in (f"{a}es", f"{a[:-1]}ies") or _one_slip_apart(a, b)


def _words(name: str) -> list[str]:
    # Only the accents of European scripts: in others, a combining mark makes another word.
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.casefold()))
    # A hyphen at the start or end of a word is a minus sign, as in "cd4-".
    return re.sub(r"_|(?<=\w)-(?=\w)", " ", plain).split()


def _series_marks(name: str) -> list[str]:
    """The numbers, signs and short words that tell "grade 1", "cd4+" or "type a" from the next."""
    words = _words(name)
    return re.findall(r"\d+|\W", "".join(words)) + [word for word in words if len(word) < 3]


def _one_slip_apart(a: str, b: str) -> bool:
    """A letter is added, dropped or changed, or two neighbours are swapped. `b` is no shorter."""
    for _ in range(2):  # Cut off the start that they share, and then the end.
        shared = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(a))
        a, b = a[shared:][::-1], b[shared:][::-1]
    return max(len(a), len(b)) <= 1 or (len(a) == 2 and a == b[::-1])
