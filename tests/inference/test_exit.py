from pathlib import Path

import pytest

RUN = Path(__file__).parent.parent / "store/format_2/mmva_table"


@pytest.mark.slow
def test_a_bad_cell_ends_predict_with_status_1_on_a_busy_machine(start, tmp_path):
    """An Arrow thread that frees a Python buffer while the interpreter exits aborts the process.

    It takes a thread that is kept waiting, so several commands compete for the cores.
    """
    (path := tmp_path / "bad.csv").write_text("a,b,c,d\n1,2,3,4\n1,x,3,4\n")
    processes = [start("-m", "mmgen", "predict", RUN, path) for _ in range(8)]
    errors = [process.communicate(timeout=300)[1] for process in processes]
    assert all("Line 3" in error for error in errors)
    assert [process.returncode for process in processes] == [1] * 8
