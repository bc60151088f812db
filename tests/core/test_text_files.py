import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.text_files import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_text_is_read_with_or_without_a_mark(tmp_path, encoding):
    (tmp_path / "a").write_text("café", encoding)
    assert read_text(tmp_path / "a", 99, "") == "café"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("cat".encode("utf-16"), "not UTF-8"),
        ("cat".encode("utf-16-le"), "not UTF-8"),
        ("café".encode("cp1252"), "not UTF-8"),
        (b"a" * 100, r"100 bytes, over the limit of 99\. Split it\."),
    ],
)
def test_bad_content_is_named(tmp_path, content, cause):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path / "a", 99, "Split it.")


@pytest.mark.parametrize(
    ("name", "cause"), [("", "not a file"), ("link", "broken link"), ("gone", "No such file")]
)
def test_what_is_no_file_is_named(tmp_path, name, cause):
    (tmp_path / "link").symlink_to("gone")
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path / name, 99, "")
