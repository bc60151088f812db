"""What the page says when something is wrong."""

from tests.inference import toy_model
from tests.serving.clients import PHOTO, encoded
from tests.serving.page.visitor import SCENE


def test_a_bad_file_is_explained_and_the_last_result_stays(visit):
    page = visit()
    photo = page.choose()
    for name, content, cause in (
        ("<b>notes.jpg", b"no picture", "This file is damaged, or not in a format"),
        ("cut.png", PHOTO[:-60], "This file can't be decoded"),
        ("empty.png", b"", "The file is empty."),
        ("heavy.png", bytes(1_000_001), "This file is over the limit of 1 MB."),
        ("wide.png", encoded(toy_model.scene(2001, 2000)), "The image is 2000×2001; the limit"),
    ):
        page.choose(content, name)
        (problem,) = page.texts("#problem")
        assert problem.startswith(f"{name}:\n{cause}")
        assert not any(word in problem for word in ("curl", "body", "encoded image"))
    assert page.saved_json() == page.client.post(photo)[1]
    page.choose(name="good.png")
    assert page.texts("#problem") == [""]


def test_a_drop_is_one_photo(browser, visit):
    page = visit()
    folder, photo = page.folder / "holiday", page.folder / "a.png"
    folder.mkdir()
    photo.write_bytes(encoded(SCENE))
    browser.drop_file(folder, 400, 400)
    page.wait_for("#problem", "holiday:\nThis is a folder. Open it")
    browser.drop(400, 400, files=[str(photo)] * 2)
    page.wait_for("#problem", "2 files:\nThe page takes one photo at a time.")
    browser.drop(400, 400, items=[{"mimeType": "text/plain", "data": "a.png"}])
    page.wait_for("#problem", "Save the photo as a file first")
    assert page.uploads() == 0
    browser.drop_file(photo, 400, 400)
    page.wait_for("#status", "2 objects")


def test_a_pasted_photo_runs(browser, visit):
    page = visit()
    browser.run(f"""{{
      const clipboardData = new DataTransfer();
      clipboardData.items.add(new File([new Uint8Array({list(PHOTO)})], "image.png"));
      document.dispatchEvent(new ClipboardEvent("paste", {{ clipboardData }}));
    }}""")
    page.wait_for("#status", "image.png:\n2 objects")


def test_a_service_that_is_gone_is_named_as_the_cause(browser, visit):
    page = visit()
    browser.call("Network.setBlockedURLs", urls=["*/predict*"])
    page.choose()
    browser.call("Network.setBlockedURLs", urls=[])
    assert "Check that it is still running" in page.texts("#problem")[0]


def test_every_photo_that_is_shrunk_too_far_has_the_warning(visit):
    page = visit(short_side=32, long_side=64, least_trained_scale=0.5)
    for name in ("first.png", "second.png"):
        photo = page.choose(toy_model.scene(150, 300), name)
        assert "300×150 picture at 21%" in page.texts("#warnings")[0]
        assert page.saved_json() == page.client.post(photo)[1]
        page.choose(PHOTO, "small.png")
        assert page.texts("#warnings") == [""]
