import json
import os
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "experiments" / "notebooks"
SMALL = 'SEEDS, STEPS, SCENES, ALL_DIGITS, DECODERS = 1, 100, 150, False, ["tree"]'
CHECKS = {
    "quick-start": "fix.verdict == 'removed' and 'ness of the' in found.descriptions['found 1']",
    "heads": "effects.sites['number'][0].share.low > 0.1",
    "mnist": "known.names == ('digit', 'ink', 'else') and reading.score > 0.3",
    "clevr": "reading.nats['colour'] > 0.1 and reading.score > reading.chance",
    "infoexplain": "ranking.to_dict()['consistency']['deeplift']['tree'] > 0.85",
    "your-own-data": "reading.score > 0.7",
    "your-own-model": "abs(estimated.flips['colour'].value - measured.flips['colour'].value) < 0.1",
    "what-else": "'of the top left' in found.descriptions['found 1']",
}


def test_every_notebook_is_checked_and_stored_without_outputs():
    assert {path.stem for path in FOLDER.glob("*.ipynb")} == set(CHECKS)
    for path in FOLDER.glob("*.ipynb"):
        assert not any(cell.get("outputs") for cell in json.loads(path.read_bytes())["cells"])
        assert "cuda" not in path.read_text(encoding="utf-8")  # Colab has a plugin already.


@pytest.mark.long
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CHECKS]
)
def test_a_notebook_runs_at_a_small_size(name, tmp_path):
    import nbformat  # Only `make test-all` installs these.
    from nbclient import NotebookClient

    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    (sizes,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    sizes.source += f"\n{SMALL}"
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {CHECKS[name]}"))
    client = NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    client.execute(env=os.environ | {"IPYTHONDIR": str(tmp_path)})
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert any("text/html" in data for data in shown)
