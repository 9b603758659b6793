"""What a sweep leaves in its workdir, and what the next command makes of it."""

import csv
import json
import shutil

import numpy as np
import pytest

import mmgen
from experiments import mnist_cmmva, mnist_cnn, mnist_dpbn
from mmgen.errors import UserError
from mmgen.nets import papers
from mmgen.store import checkpoints
from mmgen.store.folder import RunFolder

FLAGS = ("--network=mlp", "--epochs=4", "--batch_size=16", "--validation_size=12", "--tag==1+1")


@pytest.fixture(scope="module")
def finished(train, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("sweep")
    train(mnist_cnn, workdir, *FLAGS, "--seed=0,1")
    return workdir


@pytest.fixture
def workdir(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def snapshot(workdir):
    return {path: path.stat().st_mtime_ns for path in workdir.glob("seed*/**/*")}


def test_each_run_explains_itself(finished):
    results = json.loads((finished / "results.json").read_text())
    assert [(each["seed"], each["status"], each["test_error"]) for each in results] == [
        (0, "done", 0),
        (1, "done", 0),
    ]
    assert all(isinstance(v, str | int | float | None) for each in results for v in each.values())
    folder = finished / results[0]["run"]
    config = json.loads((folder / "config.json").read_text())
    assert config["format_version"] == 4 and config["settings"]["epochs"] == 4
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert [(record["epoch"], record["step"]) for record in records] == [
        (n, 4 * n) for n in (1, 2, 3, 4)
    ]
    assert records[-1]["val_error"] == results[0]["val_error"]
    assert b"cnn/val_error" in next(folder.glob("tensorboard/events.*")).read_bytes()
    assert "| 2     | 0.00% ± 0.00%" in (finished / "summary.md").read_text()


def test_a_tag_stays_text_in_a_spreadsheet(finished):
    with (finished / "results.csv").open() as file:
        assert [row["tag"] for row in csv.DictReader(file)] == ["'=1+1"] * 2


def test_a_longer_list_trains_only_the_new_member(train, workdir, bars, capsys):
    before = snapshot(workdir)
    (workdir / "results.json").unlink()
    moved = shutil.copy(bars, workdir / "moved.npz")
    results = train(mnist_cnn, workdir, *FLAGS, "--seed=0,1,2", f"--dataset={moved}")
    assert len(results) == 3 and before.items() <= snapshot(workdir).items()
    assert capsys.readouterr().out.count("Reusing the finished run") == 2


def test_changed_data_is_a_new_run(train, workdir, bars):
    with np.load(bars) as data:
        np.savez(workdir / "changed.npz", x=data["x"] ^ 1, y=data["y"])
    assert len(train(mnist_cnn, workdir, *FLAGS, f"--dataset={workdir / 'changed.npz'}")) == 3


@pytest.mark.parametrize("members_per_group", [1, 2])
def test_a_member_that_diverges_fails_alone(train, tmp_path, members_per_group):
    with pytest.raises(SystemExit, match="turned non-finite"):
        flags = "--learning_rate=1e9,1e-3", f"--members_per_group={members_per_group}"
        train(mnist_cnn, tmp_path, *FLAGS, *flags)
    results = {each["status"]: each for each in json.loads((tmp_path / "results.json").read_text())}
    assert results["done"]["test_error"] == 0 and "test_error" not in results["failed"]
    failed = RunFolder(tmp_path / results["failed"]["run"])
    assert all(np.isfinite(leaf).all() for leaf in checkpoints.restore(failed.checkpoints).leaves)
    with pytest.raises(UserError, match="has not finished"):
        mmgen.load(failed.path)


def test_a_run_that_another_command_holds_is_left_alone(train, workdir):
    folder = RunFolder(next(workdir.glob("seed0-*")))
    (folder.path / "result.json").unlink()
    with folder.claimed(), pytest.raises(SystemExit, match="Another command is training"):
        train(mnist_cnn, workdir, *FLAGS)


def test_a_workdir_with_several_runs_does_not_load(finished):
    with pytest.raises(UserError, match=r"several runs.*seed0-.*seed1-"):
        mmgen.load(finished)


def test_an_unfinished_run_is_not_resumed_on_changed_data(train, workdir, bars, capsys):
    (next(workdir.glob("seed0-*")) / "result.json").unlink()
    before = snapshot(workdir)
    with np.load(bars) as data:
        np.savez(workdir / "changed.npz", x=data["x"] ^ 1, y=data["y"])
    train(mnist_cnn, workdir, *FLAGS, f"--dataset={workdir / 'changed.npz'}")
    assert "The data has changed since" in capsys.readouterr().out
    assert before.items() <= snapshot(workdir).items()


def test_runs_side_by_side_match_those_on_all_devices(train, finished, tmp_path):
    results = train(mnist_cnn, tmp_path, *FLAGS, "--seed=0,1,2", "--devices_per_run=1")
    for result in results[:2]:
        apart, shared = (mmgen.load(path / result["run"]).params for path in (tmp_path, finished))
        np.testing.assert_allclose(*(p["classifier"]["kernel"] for p in (apart, shared)), atol=1e-4)
    with pytest.raises(SystemExit, match="does not divide the 2 devices"):
        train(mnist_cnn, tmp_path, "--devices_per_run=3")


def test_bfloat16_is_a_run_of_its_own_that_learns_as_well(train, workdir):
    results = train(mnist_cnn, workdir, *FLAGS, "--precision=bfloat16")
    (reduced,) = (result for result in results if result["precision"] == "bfloat16")
    assert len(results) == 3 and reduced["test_error"] == 0


def test_a_workdir_spares_the_files_of_other_programs(train, workdir, tmp_path_factory):
    own = tmp_path_factory.mktemp("own")
    (own / "results.csv").write_text("kept")
    with pytest.raises(SystemExit, match=r"overwrite .*results\.csv, which mmgen did not write"):
        train(mnist_cnn, own, *FLAGS)
    assert [path.read_text() for path in own.iterdir()] == ["kept"]

    (workdir / "other").mkdir()
    for name in ("config.json", "other/config.json", "other/result.json"):
        (workdir / name).write_text("[1]")
    assert len(train(mnist_cnn, workdir, *FLAGS)) == len(RunFolder.find_all(workdir)) == 2


def test_a_workdir_whose_runs_were_removed_is_still_ours(train, workdir):
    for folder in RunFolder.within(workdir):
        shutil.rmtree(folder.path)
    assert len(train(mnist_cnn, workdir, *FLAGS)) == 1


def test_loading_says_which_runs_it_passes_over(workdir):
    (next(workdir.glob("seed0-*")) / "result.json").unlink()
    with pytest.warns(UserWarning, match="Left out the unfinished seed0-"):
        mmgen.load(workdir)


def test_a_run_resumes_whatever_characters_its_path_has(train, finished, tmp_path, capsys):
    workdir = shutil.copytree(finished, tmp_path / "Project [2026]" / "a*b? {c}")
    (result,) = workdir.glob("seed0-*/result.json")
    expected = result.read_text()
    result.unlink()
    train(mnist_cnn, workdir, *FLAGS)
    assert "Resuming" in capsys.readouterr().out and result.read_text() == expected


@pytest.mark.parametrize("is_finished", [True, False])
def test_an_edited_network_is_a_new_run(train, workdir, monkeypatch, capsys, is_finished):
    if not is_finished:
        next(workdir.glob("seed0-*/result.json")).unlink()
    before = snapshot(workdir)
    monkeypatch.setitem(papers.NETWORKS, "mlp", lambda sizes: papers.mlp(sizes._replace(width=9)))
    train(mnist_cnn, workdir, *FLAGS)
    assert "The model has changed since" in capsys.readouterr().out
    assert before.items() <= snapshot(workdir).items() and len(list(workdir.glob("seed0-*"))) == 2


@pytest.mark.parametrize("name", ["weights.npz", "fitted.npz"])
def test_damaged_weights_get_a_message_and_are_rebuilt(train, workdir, capsys, name):
    (path,) = workdir.glob(f"seed0-*/{name}")
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        mmgen.load(path.parent)
    train(mnist_cnn, workdir, *FLAGS)
    assert "Resuming" in capsys.readouterr().out and path.read_bytes() == whole


def test_a_file_with_a_comma_in_its_name_is_no_sweep(train, workdir, bars):
    path = shutil.copy(bars, workdir / "data, v2.npz")
    assert len(train(mnist_cnn, workdir, *FLAGS, f"--dataset={path},{bars}")) == 2


@pytest.mark.parametrize("file", ["", "weights.npz"])
def test_starting_from_a_run_keeps_its_classifier(train, bars, tmp_path, file):
    flags = "--network=mlp", "--width=16", "--batch_size=16"
    (result,) = train(mnist_cmmva, tmp_path / "a", *flags, "--epochs=3")
    origin = tmp_path / "a" / result["run"] / file
    train(mnist_cmmva, tmp_path / "b", *flags, "--epochs=0", f"--init_from={origin}")
    first, second = (mmgen.load(tmp_path / name).scores(np.load(bars)["x"]) for name in "ab")
    np.testing.assert_array_equal(first, second)


@pytest.mark.slow
def test_members_under_vmap_match_the_same_runs_one_by_one(train, tmp_path):
    flags = "--C=0,1,10", "--layers=4", "--classes=", "--epochs=2"
    flags += "--batch_size=16", "--learning_rate=0.01", "--pegasos_steps=200"
    alone, together = (
        train(mnist_dpbn, tmp_path / f"{n}", *flags, f"--members_per_group={n}") for n in (1, 3)
    )
    assert len({result["test_mse"] for result in alone}) == 3
    for one, other in zip(alone, together, strict=True):
        assert one["run"] == other["run"]
        assert one["test_mse"] == pytest.approx(other["test_mse"], rel=1e-3)
        first, second = (mmgen.load(tmp_path / n / one["run"]).params["encoder"] for n in "13")
        kernel = first["0"]["kernel"]
        np.testing.assert_allclose(second["0"]["kernel"], kernel, atol=2e-3 * abs(kernel).max())
