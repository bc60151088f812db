"""The calls that the pages show, and the reference at /docs."""

import json
import os
import subprocess
import sys

from tests.serving.clients import PHOTO


def check_calls(page, query):
    """Run the open page's two calls as they are shown."""
    (page.folder / "photo.jpg").write_bytes(PHOTO)
    curl, python = page.texts("#calls pre")
    assert all(f"{page.client.url}/predict{query}" in call for call in (curl, python))
    by_curl, by_python = (
        subprocess.check_output(
            command, cwd=page.folder, env=os.environ | {"no_proxy": "*"}, text=True
        )
        for command in (["sh", "-c", curl], [sys.executable, "-c", python])
    )
    _, expected = page.client.post(PHOTO, query)
    assert json.loads(by_curl) == expected and expected["detections"]
    assert by_python.splitlines() == [
        "{class_name} {confidence} {xyxy}".format(**one) for one in expected["detections"]
    ]


def test_the_pages_calls_run_at_the_sliders_threshold(browser, visit):
    page = visit()
    page.slide(0.9)
    browser.press("Tab", "Enter")
    check_calls(page, "?score_threshold=0.9")
    browser.run("document.oncopy = () => (window.copied = String(getSelection()))")
    page.click("#calls button")
    assert browser.run("copied").strip() == page.texts("#calls pre")[0]
    assert page.texts("#calls button") == ["Copied", "Copy"]
    page.click("#api form button")
    assert not page.texts("#api")


def test_the_calls_keep_a_proxys_prefix_and_it_stays_text(browser, visit):
    page = visit()
    browser.run("""history.replaceState(null, "", `/it's/"$(x)"/?a=b#c`)""")
    page.click("#show-calls")
    url = f"{page.client.url}/it%27s/%22$(x)%22/predict?score_threshold="
    curl, python = page.texts("#calls pre")
    assert f"'{url}" in curl and f'"{url}' in python


def test_the_reference_explains_all_of_the_api_and_needs_no_other_host(browser, visit):
    page = visit()
    browser.resize(320, 568, phone=True)
    browser.open(browser.run("document.querySelector('nav a').href"))
    page.wait_for("#reference", "GET /metrics")
    check_calls(page, "")

    def rows(section):
        names, kinds, meanings = (page.texts(f"#{section} tr > :nth-child({n})") for n in (1, 2, 3))
        assert all(kinds) and "undefined" not in "".join(kinds)
        return dict(zip(names, meanings, strict=True))

    api = page.client.get("/openapi.json")
    for path, methods in api["paths"].items():
        for method, route in methods.items():
            assert page.texts(f"#{route['operationId']} h2") == [f"{method.upper()} {path}"]
            described = {one["name"]: one for one in route.get("parameters", ())}
            described |= route["responses"]
            assert rows(route["operationId"]) == {k: v["description"] for k, v in described.items()}
    for name, shape in api["components"]["schemas"].items():
        assert rows(name) == {k: v["description"] for k, v in shape["properties"].items()}
    assert browser.run("document.documentElement.scrollWidth") == 320
    assert all(url.startswith((page.client.url, "data:")) for url in browser.requested)
    assert not browser.errors
