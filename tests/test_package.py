import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pij

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guides/reliance.md",
        "docs/guides/interventions.md",
        "docs/guides/discovery.md",
    ],
)
def test_an_example_prints_what_its_page_shows(page, capsys):
    text, names = (ROOT / page).read_text(encoding="utf-8"), {}
    examples = re.findall(r"```python\n([^`]*)```\s+```text\n([^`]*)```", text)
    assert examples
    for code, shown in examples:
        assert len(code.splitlines()) <= 10 or page != "README.md"
        exec(code, names)
        printed, expected = (
            [float(number) for number in re.findall(r"\d\.\d{3}", each)]
            for each in (capsys.readouterr().out, shown)
        )
        assert len(expected) > 8
        np.testing.assert_allclose(printed[: len(expected)], expected, atol=0.01)


@pytest.mark.parametrize(
    ("section", "patterns"),
    [
        (1, ["_readings/*warnings.py", "_inputs/*.py", "_files/*.py"]),
        (2, ["_interventions/*.py"]),
        (3, ["_discovery/*.py"]),
    ],
)
def test_every_warning_is_documented(section, patterns):
    files = [file for pattern in patterns for file in (ROOT / "pij").glob(pattern)]
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    page = (ROOT / "docs/reference/warnings.md").read_text(encoding="utf-8").split("\n## ")[section]
    raised = set(re.findall(r'(?:Doubt|with_remedies)\(\s*"(\w+)"', source))
    assert raised and raised == set(re.findall(r"^\| `(\w+)` \|", page, re.M))


def test_the_api_page_lists_exactly_the_public_names():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    listed = {
        f"{module}.{name}"
        for module, names in re.findall(r"^\| `([\w.]+)` \|(.*?)\|", page, re.M)
        for name in re.findall(r"`(\w+)`", names)
    }

    def public(module):
        for name in module.__all__:
            value = getattr(module, name)
            yield from public(value) if inspect.ismodule(value) else [f"{module.__name__}.{name}"]

    assert listed == set(public(pij))


def test_importing_loads_no_plotting_or_table_code():
    code = "import sys, pij; print(*{name.partition('.')[0] for name in sys.modules})"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = set(run.stdout.split())
    assert "jax" in loaded
    assert not loaded & {"matplotlib", "pandas", "sklearn", "tensorflow", "mlxtend"}
    assert not loaded & {
        "pyarrow",
        "polars",
        "datasets",
        "torch",
        "safetensors",
        "arff",
        "transformers",
    }


def test_lint_refuses_an_import_against_the_layers_and_a_circle(tmp_path):
    shutil.copytree(ROOT / "pij", tmp_path / "pij", ignore=shutil.ignore_patterns("*.pyc", "*.npz"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for file, line in {
        "_plots/charts.py": "def late():\n    import pij._readings.reading",
        "_inputs/fields.py": "import pij._inputs.view",
        "_steps/vary.py": "import pij\nimport pij._files.files",
    }.items():
        with (tmp_path / "pij" / file).open("a", encoding="utf-8") as source:
            print(line, file=source)
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1 and "0 kept, 4 broken" in run.stdout
    assert "pij._plots is not allowed to import pij._readings" in run.stdout


def test_every_link_in_the_manual_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("experiments/**/*.md")]
    assert len(pages) > 20
    for page in pages:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page}: {path}#{anchor}"
