import runpy
from concurrent.futures import ThreadPoolExecutor

from rcnn_deploy import load_image
from tests.conftest import ROOT


def test_it_runs_off_the_main_thread(tmp_path, capsys):
    main = runpy.run_path(str(ROOT / "examples/train_to_predict.py"))["main"]
    with ThreadPoolExecutor(1) as thread:
        thread.submit(main, tmp_path, images=6, epochs=1).result()
    printed = capsys.readouterr().out
    assert "Epoch 1/1" in printed and "against Keras" in printed and "Overall: box AP" in printed
    assert load_image(tmp_path / "found.png").shape == (128, 128, 3)
