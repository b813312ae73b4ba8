import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pij

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("experiments/**/*.md")]
EXAMPLE = re.compile(r"```python\n((?:(?!```).)*)```\s+```text\n(.*?)```", re.S)
DECIMAL = re.compile(r"\d+\.\d{3}\b")


def assert_shows(shown, printed):
    """Every line has the same words, signs and counts, and figures that agree to within 0.01."""

    def words(text):
        return [DECIMAL.sub("#", line).split() for line in text.strip().splitlines()]

    def figures(text):
        return [float(figure) for figure in DECIMAL.findall(text)]

    assert words(shown) == words(printed), f"It prints:\n{printed}"
    assert figures(shown) == pytest.approx(figures(printed), abs=0.01), f"It prints:\n{printed}"


@pytest.mark.parametrize(
    "page",
    sorted(p.relative_to(ROOT).as_posix() for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))),
)
def test_an_example_prints_what_its_page_shows(page, capsys):
    names = {}
    for code, shown in EXAMPLE.findall((ROOT / page).read_text("utf-8")):
        assert len(code.splitlines()) <= 10 or page != "README.md"
        exec(code, names)
        assert_shows(shown, capsys.readouterr().out)


def test_no_output_on_a_page_escapes_that_comparison():
    for page in (
        "README",
        *(f"docs/guides/{g}" for g in ("reliance", "interventions", "discovery", "removal")),
    ):
        text = (ROOT / f"{page}.md").read_text("utf-8")
        assert len(EXAMPLE.findall(text)) == text.count("```text") > 0, page


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("used", "unused"),
        ("-0.079", "0.079"),
        ("0.004", "-0.004"),
        ("0.079", "0.097"),
        ("0.079", "10.079"),
        ("≥ ", ""),
        ("3,717", "3,718"),
        ("\nchance 0.875", ""),
    ],
)
def test_a_page_that_is_wrong_in_one_place_is_caught(right, wrong):
    printed = "digit  used  -0.079  ≥ 0.004  3,717\nchance 0.875\n"
    assert_shows(printed.replace("0.875", "0.876").replace("  ", " "), printed)
    with pytest.raises(AssertionError):
        assert_shows(printed.replace(right, wrong), printed)


@pytest.mark.parametrize(
    ("sections", "patterns"),
    [
        ([1, 2], ["_readings/*warnings.py", "_inputs/*.py", "_files/*.py"]),
        ([3], ["_interventions/*.py"]),
        ([4], ["_removal/*.py"]),
        ([5], ["_discovery/*.py"]),
        ([6], ["infoexplain/_ranking/*.py", "infoexplain/_attribution/*.py"]),
    ],
)
def test_every_warning_is_documented(sections, patterns):
    files = [file for pattern in patterns for file in (ROOT / "pij").glob(pattern)]
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    page = (ROOT / "docs/reference/warnings.md").read_text(encoding="utf-8").split("\n## ")
    listed = "".join(re.findall(r"^- (.*?):", "".join(page[i] for i in sections), re.M))
    raised = set(re.findall(r'(?:Doubt|with_remedies)\(\s*"(\w+)"', source))
    assert raised and raised == set(re.findall(r"`(\w+)`", listed))


def test_the_api_page_lists_exactly_the_public_names():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    listed = {
        f"{module}.{name}"
        for module, names in re.findall(r"^- `([\w.]+)`.*?: (.*)", page, re.M)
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
    assert len(PAGES) > 20
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page}: {path}#{anchor}"
