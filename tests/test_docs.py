import re
from pathlib import Path

import pytest

import mmgen

ROOT = Path(__file__).parent.parent
PAGES = "".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md")))
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
@pytest.mark.computes
def test_the_examples_run(example, monkeypatch):
    model = mmgen.load(ROOT / "tests/store/format_1/cmmva")
    monkeypatch.setattr(mmgen, "load", lambda _: model)
    names = {}
    exec(example, names)
    assert names.keys() & {"digits", "grads", "rebuilt", "accuracy"}
