"""Tables of every kind of column, from a file or a DataFrame to answers of the same kinds."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mmgen
from mmgen.cli.main import main
from mmgen.data import given as in_memory
from mmgen.data.splits import Selection
from mmgen.data.tables import bins
from mmgen.errors import UserError
from mmgen.sklearn import MaxEntAutoencoder, MaxMarginClassifier


def table(rows, seed):
    """The class shows in `when` alone. `colour` and `flag` follow `level`, and `count` is noise."""
    rng = np.random.default_rng(seed)
    is_late, level = rng.random(rows) < 0.3, rng.normal(100, 5, rows).round(1)
    return pd.DataFrame(
        {
            "when": 1_700_000_000 + 40 * is_late + rng.integers(0, 20, rows),
            "level": level,
            "twice": 2 * level + rng.normal(0, 0.5, rows),
            "colour": np.array(["blue", "green", "red"])[np.digitize(level, [97, 103])],
            "flag": level > 100,
            "bit": (level > 95).astype(int),
            "count": rng.poisson(2, rows),
            "date": 20240517,
            "label": np.where(is_late, "late", "early"),
        }
    )


TRAIN, TEST = table(400, 0), table(300, 1)
TRAIN.loc[0, "level"] = 9999


def run(*words):
    main(["mmgen", *map(str, words)])


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    TRAIN.to_csv(folder / "train.data", index=False)
    TEST.to_parquet(folder / "test.parquet")
    files = f"--dataset={folder / 'train.data'}", f"--test_dataset={folder / 'test.parquet'}"
    run("train", *files, f"--workdir={folder / 'runs'}", "--epochs=150")
    return folder / "runs"


@pytest.fixture(scope="module")
def model(workdir):
    return mmgen.load(workdir)


def test_unix_times_classify_in_spite_of_an_outlier_and_the_baseline_is_shown(workdir):
    (result,) = json.loads((workdir / "results.json").read_text())
    assert result["test_error"] == result["test_balanced_error"] == 0
    assert result["test_baseline_error"] == pytest.approx(np.mean(TEST.label == "late"))


@pytest.mark.parametrize("column", ["level", "colour", "flag", "bit", "count", "date"])
def test_a_gap_is_filled_well_with_a_value_of_its_kind(workdir, tmp_path, column):
    TEST.assign(**{column: None}).to_csv(tmp_path / "in.csv", index=False)
    run("impute", workdir, tmp_path / "in.csv", f"--output={tmp_path / 'out.csv'}")
    filled, truth = pd.read_csv(tmp_path / "out.csv")[column], TEST[column]
    assert filled.dtype == truth.dtype
    if column in ("level", "count"):
        assert (filled - truth).std() < (0.3 if column == "level" else 1.15) * truth.std()
    else:
        assert np.mean(filled == truth) > (0.92 if column != "date" else 0.999)


def test_samples_are_draws_of_each_kind_with_labels_in_their_shares(workdir, model, tmp_path):
    run("sample", workdir, "--n=2000", f"--output={tmp_path / 'new.csv'}")
    new = pd.read_csv(tmp_path / "new.csv")
    assert new.dtypes.to_dict() == TEST.dtypes.to_dict() and not new.isna().any().any()
    assert np.mean(new.label == "late") == pytest.approx(np.mean(TRAIN.label == "late"), abs=0.03)
    assert new["count"].var() == pytest.approx(TRAIN["count"].var(), rel=0.3)
    assert new.level.std() == pytest.approx(5, rel=0.2) and new.level.corr(new.twice) > 0.85
    np.testing.assert_array_equal(new.level, new.level.round(1))
    late = model.sample(200, label="late")
    assert (late.label == "late").all() and np.mean(late.when >= 1_700_000_040) > 0.93


def test_multiple_imputations_vary_as_the_column_does(workdir, tmp_path):
    TEST[:100].assign(count=None).to_csv(tmp_path / "in.csv", index=False)
    run("impute", workdir, tmp_path / "in.csv", "--draws=5", f"--output={tmp_path / 'out.csv'}")
    draws = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(draws.twice, np.tile(TEST.twice[:100], 5))
    assert draws["count"].to_numpy().reshape(5, -1).var(0, ddof=1).mean() > 1


def test_a_saved_model_holds_no_training_row(workdir):
    text = "".join(path.read_text() for path in workdir.glob("*/*.json*"))
    kept = np.array([repr(value) in text for value in TRAIN.twice])
    assert 0 < kept.mean() < 0.2  # The quantiles at the ends of its bins, in order of size.


def test_other_units_and_new_categories_get_a_warning_that_names_the_column(model):
    with pytest.warns(UserWarning, match="column 'twice' is far outside"):
        model.predict(TEST.assign(twice=TEST.twice / 1000))
    with pytest.warns(UserWarning, match="column 'colour' .* count as missing"):
        unseen = model.scores(TEST.assign(colour="pink"))
    np.testing.assert_array_equal(unseen, model.scores(TEST.assign(colour=None)))


def test_anomalies_have_the_lowest_likelihood(model):
    usual = np.quantile(model.log_likelihood(TEST), 0.1)
    far, at_odds = TEST[:20].assign(count=40), TEST[:20].assign(twice=400 - TEST.twice[:20])
    with pytest.warns(UserWarning, match="far outside"):
        assert (model.log_likelihood(far) < usual).all()
    assert np.median(model.log_likelihood(at_odds.assign(flag=~at_odds.flag))) < usual


def test_rows_as_objects_and_an_export_agree_with_the_frame(model):
    rows = TEST[list(model.columns)][:9]
    np.testing.assert_array_equal(model.scores(rows.to_numpy()), model.scores(rows))
    indices = rows.assign(colour=rows.colour.map({"blue": 0, "green": 1, "red": 2}), when=np.nan)
    exported = model.export().call(indices.to_numpy(np.float32))
    np.testing.assert_allclose(exported, model.scores(rows.assign(when=np.nan)), atol=0.05)


def test_a_file_with_no_header_and_no_label_has_no_error_rate(tmp_path, capsys):
    TEST[["level", "twice"]].to_csv(tmp_path / "bare.txt", index=False, header=False)
    flags = "--noheader", "--label_column=", "--test_share=0", "--epochs=2"
    run("train", f"--dataset={tmp_path / 'bare.txt'}", f"--workdir={tmp_path}/runs", *flags)
    assert "error" not in capsys.readouterr().out
    assert mmgen.load(tmp_path / "runs").sample(3).shape == (3, 2)


@pytest.mark.parametrize(
    "estimator", [MaxMarginClassifier(epochs=150), MaxEntAutoencoder(4, epochs=40)], ids=repr
)
@pytest.mark.slow
def test_the_estimators_take_text_categorical_and_nullable_columns(estimator):
    kinds = {"count": "Int64", "flag": "boolean", "colour": "category"}
    x, holed = (frame.drop(columns="label").astype(kinds) for frame in (TEST, TRAIN[1:]))
    holed.iloc[::3, [3, 4, 6, 7]] = None
    filled = estimator.fit(x, TEST.label).impute(holed)
    assert filled.dtypes.equals(holed.dtypes) and not filled.isna().any().any()
    assert (filled.date == 20240517).all() and np.mean(filled.flag == TRAIN.flag[1:]) > 0.9


@pytest.mark.slow
def test_class_and_sample_weights_move_the_boundary(rng):
    x = rng.normal(size=(600, 2))
    y = np.where(x[:, 0] + rng.normal(size=600) > 1.2, "rare", "usual")

    def share(class_weight, sample_weight=None):
        model = MaxMarginClassifier(epochs=30, class_weight=class_weight).fit(x, y, sample_weight)
        return np.mean(model.predict(x) == "rare")

    assert share("none") < 0.2 and 0.3 < share("balanced") < 0.5 < share({"rare": 30})
    assert 0.3 < share("none", np.where(y == "rare", 2.0, 0.5)) < 0.5
    with pytest.raises(UserError, match="class_weight names 'odd'"):
        mmgen.fit("mmva", x, y, class_weight={"odd": 2})


@given(
    st.integers(0, 2**32), st.integers(1, 3000), st.sampled_from([0, 0.5, 0.95]), st.integers(0, 3)
)
def test_bins_are_few_and_a_draw_stays_in_its_bin(seed, rows, spike, decimals):
    rng = np.random.default_rng(seed)
    values = (rng.lognormal(2, 1, rows) * (rng.random(rows) >= spike)).round(decimals)
    fitted = bins.fit(values, 32)
    index = rng.integers(len(fitted.means), size=200)
    assert len(fitted.means) <= 32
    np.testing.assert_array_equal(fitted.encode(fitted.draw(index, rng.random(200)))[0], index)
    if np.mean(values == 0) > 0.3 and rows > 100:
        assert fitted.knots[0][-1] == 0


@pytest.mark.parametrize("how", [{"y": TEST.label}, {"label_column": "last"}, {"y": "LABEL"}, {}])
def test_a_frames_label_is_never_among_its_values(how):
    selection = Selection("", label_column=how.get("label_column", "label"))
    source = in_memory.source(TEST, how.get("y"), None, None, selection)
    assert source.classes == ("early", "late") and source.columns == tuple(TEST)[:-1]


def test_training_goes_on_from_a_run_with_that_runs_bins(workdir, model):
    again = mmgen.fit("mmva", TEST, init_from=workdir, epochs=0, progress=False)
    np.testing.assert_allclose(again.scores(TRAIN), model.scores(TRAIN), atol=1e-5)
    with pytest.raises(UserError, match="other columns or categories"):
        mmgen.fit("mmva", TEST.iloc[:, ::-1], init_from=workdir, progress=False)
