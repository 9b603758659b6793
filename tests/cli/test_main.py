"""The `mmgen` command, from a user's files to answers."""

import csv
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mmgen
from experiments import mnist_cmmva, mnist_cnn, mnist_dpbn
from mmgen.cli.main import main
from mmgen.inference import reading

HOSTILE = "=<script>alert(1)</script>"

pytestmark = pytest.mark.filterwarnings("ignore:Left out", "ignore:Resized")


def run(*words):
    main(["mmgen", *map(str, words)])


@pytest.fixture(scope="module")
def truth():
    """`double` is twice `size`, give or take, and the rarer class is the larger."""
    rng = np.random.default_rng(0)
    is_rare = np.arange(300) >= 260
    size = 1000 + 100 * rng.normal(size=300) + 600 * is_rare
    columns = {"id": range(300), "size": size, "double": 2 * size + rng.normal(size=300)}
    columns |= {"tiny": 1e-6 * size, "noise": rng.normal(size=300), "constant": 7}
    columns |= {"note": [f"a, {index}" for index in range(300)]}
    return pd.DataFrame(columns | {"label": np.where(is_rare, HOSTILE, "usual")})


@pytest.fixture(scope="module")
def holed(truth, tmp_path_factory):
    table = truth.copy()
    table.loc[::5, "double"] = table.loc[1::7, "size"] = table.loc[2::9, "constant"] = np.nan
    path = tmp_path_factory.mktemp("table") / "holed.csv"
    table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module", params=["mmva", "dpbn"])
def workdir(request, holed, tmp_path_factory):
    workdir = tmp_path_factory.mktemp(request.param)
    flags = ["--pegasos_steps=3000"] if request.param == "dpbn" else ["--epochs=150"]
    run("train", f"--model={request.param}", f"--dataset={holed}", f"--workdir={workdir}", *flags)
    return workdir


def test_columns_are_matched_by_name_and_names_stay_text(workdir, holed, truth, tmp_path):
    (result,) = json.loads((workdir / "results.json").read_text())
    assert result["test_balanced_error"] < 0.07
    shuffled = pd.read_csv(holed).iloc[:, ::-1].rename(columns=str.upper)
    shuffled.to_csv(tmp_path / "in.csv", sep=";", decimal=",", index=False)
    run("predict", workdir, tmp_path / "in.csv", "--output", tmp_path / "out.csv")
    answers, expected = pd.read_csv(tmp_path / "out.csv"), mmgen.load(workdir).predict(shuffled)
    assert (expected == truth.label).mean() > 0.97 and answers.ID.tolist() == [*range(300)]
    assert answers.prediction.tolist() == [name.replace("=", "'=") for name in expected]
    with pytest.raises(SystemExit, match="lacks the columns size"):
        shuffled.drop(columns="SIZE").to_csv(tmp_path / "in.csv")
        run("predict", workdir, tmp_path / "in.csv")


def test_imputing_changes_the_empty_cells_alone(workdir, holed, truth, tmp_path):
    run("impute", workdir, holed, f"--output={tmp_path / 'out.csv'}")
    before, after = (np.array([*csv.reader(path.open())]) for path in (holed, tmp_path / "out.csv"))
    np.testing.assert_array_equal(after != before, before == "")
    for filled in pd.read_csv(tmp_path / "out.csv"), mmgen.load(workdir).impute(pd.read_csv(holed)):
        assert (filled.constant == 7).all()
        assert (filled.double - truth.double)[::5].std() < 0.3 * truth.double.std()


def test_samples_are_in_the_tables_units(workdir, truth, tmp_path):
    run("sample", workdir, f"--output={tmp_path / 'new.csv'}", "--n=500")
    new = pd.read_csv(tmp_path / "new.csv")
    assert list(new) == ["size", "double", "tiny", "noise", "constant", "label"] and len(new) == 500
    assert new["size"].median() == pytest.approx(truth["size"].median(), rel=0.1)
    assert new["size"].corr(new.double) > 0.9
    model = mmgen.load(workdir)
    assert (
        model.log_likelihood(truth).mean() > model.log_likelihood(truth.assign(tiny=0.002)).mean()
    )


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_arrays_go_through_in_pieces(workdir, holed, tmp_path, monkeypatch, suffix):
    model = mmgen.load(workdir)
    x, source = pd.read_csv(holed)[list(model.columns)].to_numpy().copy(), tmp_path / f"in{suffix}"
    np.save(source, x) if suffix == ".npy" else np.savez_compressed(source, x=x, y=x[:, 0])
    monkeypatch.setattr(reading, "_PIECE_VALUES", 640)
    run("predict", workdir, source, f"--output={tmp_path / 'y.npy'}")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), model.predict(x))
    run("impute", workdir, source, f"--output={tmp_path / 'x.npz'}")
    np.testing.assert_array_equal(np.load(tmp_path / "x.npz")["x"] == x, ~np.isnan(x))


def test_imputing_an_archive_keeps_its_names_and_other_arrays(workdir, holed, tmp_path):
    x = pd.read_csv(holed)[list(mmgen.load(workdir).columns)].to_numpy()
    np.savez(tmp_path / "in.npz", X_test=x, ids=np.arange(300))
    run("impute", workdir, tmp_path / "in.npz", f"--output={tmp_path / 'out.npz'}")
    with np.load(tmp_path / "out.npz") as out:
        assert np.isfinite(out["X_test"]).all() and out["ids"].tolist() == [*range(300)]


def test_a_mistake_overwrites_nothing(workdir, holed, tmp_path):
    (link := tmp_path / "link.csv").symlink_to(holed)
    for target in holed, link, *workdir.glob("*/weights.npz"), *workdir.glob("*/*/curves.png"):
        with pytest.raises(SystemExit, match="would overwrite an input"):
            run("predict", workdir, holed, f"--output={target}")
    (bad := tmp_path / "bad.csv").write_text(holed.read_text() + "1,x,2,3,4,5,6,7\n")
    (old := tmp_path / "old.csv").write_text("kept")
    with pytest.raises(SystemExit, match=r"Line 302 .* 'x' in the column 'size'"):
        run("impute", workdir, bad, f"--output={old}")
    assert old.read_text() == "kept" and len(list(tmp_path.iterdir())) == 3


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_shows_names_as_text(workdir, tmp_path):
    copy = shutil.copytree(workdir, tmp_path / "copy")
    run("report", copy, "--dataset=absent.csv")
    assert "data was not found" in Page(copy / "report.html").text
    run("report", copy)
    page = Page(copy / "report.html")
    assert HOSTILE in page.text and "script" not in page.tags and "Confusion" in page.text
    for part in (
        "commonest class, usual, gives 13.3%",
        "recall",
        "Calibration",
        "note (nearly all",
    ):
        assert part in page.text
    ratio = page.text.split("Imputation by column")[1].split("doublereal")[1].split()[0][-4:]
    assert float(ratio) < 0.6
    assert len(page.sources) == 5 and all(s.startswith("data:image/png") for s in page.sources)


@pytest.mark.parametrize("experiment", [mnist_cmmva, mnist_cnn, mnist_dpbn])
@pytest.mark.slow
def test_the_papers_experiments_take_a_table(train, holed, tmp_path, experiment):
    flags = ["--classes=", "--pegasos_steps=3000"] if experiment is mnist_dpbn else []
    (result,) = train(experiment, tmp_path, f"--dataset={holed}", "--epochs=20", *flags)
    assert result["test_error"] < 0.04


@pytest.mark.slow
@pytest.mark.computes
def test_a_folder_of_large_colour_images(tmp_path, rng):
    for index in range(40):
        image = rng.integers(0, 50, (44, 30 + index // 36, 3), np.uint8)
        image[:, :, index % 2] += 200
        (folder := tmp_path / "data" / ("red", "green")[index % 2]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(folder / f"{index}.png")
    runs = tmp_path / "runs"
    run("train", f"--dataset={tmp_path / 'data'}", f"--workdir={runs}", "--epochs=200", "--width=8")
    run("predict", runs, tmp_path / "data", f"--output={tmp_path / 'out.csv'}")
    answers = pd.read_csv(tmp_path / "out.csv")
    assert (answers.file.str.split("/").str[0] == answers.prediction).all() and len(answers) == 40

    scratched = np.dstack([image, np.full(image.shape[:2], 255, np.uint8)])
    scratched[20:24] = 0
    Image.fromarray(scratched).save(tmp_path / "scratched.png")
    run("impute", runs, tmp_path / "scratched.png", f"--output={tmp_path / 'mended.png'}")
    error = np.asarray(Image.open(tmp_path / "mended.png"), float) - image
    assert abs(error[20:24]).mean() < 40 and not np.delete(error, range(20, 24), 0).any()
    run("sample", runs, f"--output={tmp_path / 'new.png'}", "--n=4")
    assert Image.open(tmp_path / "new.png").size == (2 * 32, 2 * 46)
    with pytest.raises(SystemExit, match="would overwrite an input"):
        run("sample", runs, f"--output={tmp_path / 'data/red/0.png'}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit"], "no command 'fit'"),
        (["train"], "--dataset=PATH"),
        (["train", "--model=svm"], "one of cmmva, mmva, dpbn"),
        (["predict", "."], "takes RUN_DIR and INPUT"),
        (["report", "absent"], "does not exist"),
    ],
)
def test_a_mistaken_command_gets_a_message(words, message):
    with pytest.raises(SystemExit, match=message):
        run(*words)
