from PIL import Image

from mmgen.report.comparison import Finished, trade_off


def test_a_setting_that_follows_c_does_not_split_the_trade_off(tmp_path):
    def width(rows):
        results = [{"C": C, "decay": d, "test_elbo": -C, "test_error": 1 / C} for C, d in rows]
        trade_off("elbo", tmp_path, [Finished(None, each, ("C", "decay")) for each in results])
        with Image.open(tmp_path / "trade_off.png") as image:
            return image.width

    assert 2 * width([(1, 0.1), (2, 0.2)]) == width([(1, 0.1), (2, 0.1), (1, 0.2), (2, 0.2)])
