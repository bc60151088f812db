import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import ReadOptions, load_dataset, survey_dataset
from tests.data.formats.test_cvat import document
from tests.data.writers import noted, objects, put, put_image

SIZE = "<original_size><width>48</width><height>32</height></original_size>"


def box(frame, outside=0):
    return f'<box frame="{frame}" outside="{outside}" xtl="{frame}" ytl="2" xbr="30" ybr="9"/>'


def track(*shapes, label="cat", more=""):
    return f'<track id="0" label="{label}" {more}>{"".join(shapes)}</track>'


def export(folder, body, frames, meta="", under="images"):
    for frame in frames:
        put_image(folder / under / f"frame_{frame:06}.PNG")
    put(folder / "annotations.xml", document(body, meta))
    return folder


def lefts(dataset):
    return [[instance.box[0] for instance in sample.instances] for sample in dataset.samples]


def test_each_frame_has_its_visible_shapes(tmp_path):
    body = track(box(2), box(4), box(6, outside=1), box(8)) + track(box(4), label="dog")
    meta = f"<task><start_frame>2</start_frame><stop_frame>8</stop_frame>{SIZE}</task>"
    dataset = load_dataset(export(tmp_path, body, (0, 2, 4, 6, 8, 10), meta))
    assert lefts(dataset) == [[2], [4, 4], [], [8]]
    assert [name for name, _ in objects(dataset)] == ["cat", "cat", "dog", "cat"]


@pytest.mark.parametrize("meta", ["", f"<job></job>{SIZE}"])
def test_masks_and_groups(tmp_path, meta):
    mask = '<mask frame="0" outside="0" rle="0, 6" left="20" top="5" width="3" height="2"/>'
    outline = '<polygon frame="0" outside="0" points="2,2;8,2;8,6;2,6"/>'
    body = track(mask, more='group_id="1"') + track(outline, more='group_id="1"') + track(outline)
    dataset = load_dataset(export(tmp_path, body, [0], meta))
    assert objects(dataset) == [("cat", (2, 2, 23, 7)), ("cat", (2, 2, 8, 6))]


def test_a_stated_size_fits_the_shapes_to_smaller_frames(tmp_path):
    export(tmp_path, track(box(4)), [], f"<task>{SIZE}</task>")
    put_image(tmp_path / "frame_4.jpg", 16, 24)
    assert objects(load_dataset(tmp_path)) == [("cat", (2, 1, 15, 4.5))]


def test_a_projects_subsets_and_separate_exports_keep_their_own_frames(tmp_path):
    body = track(box(0), more='subset="Train"') + track(box(1), more='subset="Validation"')
    for subset in ("Train", "Validation"):
        export(tmp_path / "project", body, (0, 1), under=f"images/{subset}")
    export(tmp_path / "task", track(box(1)), (0, 1))
    dataset, splits = survey_dataset(tmp_path, ReadOptions())
    assert lefts(dataset) == [[0], [], [], [1], [], [1]]
    assert splits == ["train", "train", "val", "val", None, None]
    assert len({sample.path for sample in dataset.samples}) == 6


def test_frames_between_bare_keyframes_are_not_background(tmp_path):
    dataset = load_dataset(export(tmp_path, track(box(0), box(3)), range(4)))
    assert lefts(dataset) == [[0], [3]] and noted(dataset, "between a track's keyframes") == 2


def test_frames_that_the_task_stepped_over_are_not_background(tmp_path):
    meta = "<task><start_frame>1</start_frame><frame_filter>step=3</frame_filter></task>"
    body = track(box(1), box(4, outside=1)) + track(box(7))
    assert lefts(load_dataset(export(tmp_path, body, range(10), meta))) == [[1], [], [7]]


def test_missing_frames_are_named(tmp_path):
    export(tmp_path, track(box(0), box(1)), [])
    with pytest.raises(InputError, match=r'frames are not here.*"Save images"'):
        load_dataset(tmp_path)
    with pytest.raises(InputError, match=r"1 of the 2 images.*frame_000001"):
        load_dataset(export(tmp_path, track(box(0), box(1)), [0]))


def test_frames_of_another_export_or_numbered_from_one_are_not_taken(tmp_path):
    export(tmp_path / "a", track(box(1)), (1, 2), "<task><stop_frame>1</stop_frame></task>")
    with pytest.raises(InputError, match="counts frames from 0"):
        load_dataset(tmp_path)
    export(tmp_path / "a", track(box(1)), [0])
    export(tmp_path / "b", track(box(1)), [])
    with pytest.raises(InputError, match="frames are not here"):
        load_dataset(tmp_path)


def test_a_task_of_photos_is_read_only_if_their_order_is_clear(tmp_path):
    export(tmp_path, track(box(1)), [], "<task><size>2</size><mode>annotation</mode></task>")
    put_image(tmp_path / "images/shot_2.jpg")
    later = put_image(tmp_path / "images/shot_3.jpg")
    assert lefts(load_dataset(tmp_path)) == [[], [1]]
    later.rename(later.with_stem("shot_10"))
    with pytest.raises(InputError, match=r"order can't be told.*CVAT for images 1\.1"):
        load_dataset(tmp_path)
