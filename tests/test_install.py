"""What pij needs from the environment that it is installed in."""

import ast
import itertools
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import pij
from pij import infoexplain
from pij._base.extras import require
from pij.cli import main

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
SOURCES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "pij").rglob("*.py")}

BARE_CHECKOUT = """
import sys
from importlib import metadata

found = metadata.Distribution.from_name

def from_name(name):
    if name == "pij":
        raise metadata.PackageNotFoundError(name)
    return found(name)

metadata.Distribution.from_name = from_name
import pij

with pij.resumable(sys.argv[1]):
    print(pij.__version__)
"""

COUNTING = """
import numpy as np
from jax._src import xla_bridge

import pij

a, b = np.random.default_rng(0).integers(2, size=(2, 400))
pij.measure({"a": a, "b": b}, a & b)
pij.measure({"a": a, "b": b}, a & b, groups=np.arange(400) // 2)
pij.measure({"a": a, "b": b}, a & b, test=np.arange(400) < 100)
print(xla_bridge.backends_are_initialized())
"""


def printed(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_checkout_without_metadata_knows_its_version(tmp_path):
    cited = re.search(r"^version: \"?([\w.]+)", (ROOT / "CITATION.cff").read_text("utf-8"), re.M)
    assert printed(BARE_CHECKOUT, tmp_path) == pij.__version__ == cited[1]


def test_counting_starts_no_backend():
    """Starting one would take most of a GPU's memory from a PyTorch model beside it."""
    assert printed(COUNTING) == "False"


def test_every_library_that_pij_imports_is_required():
    """But for the libraries of users' models, in the modules that wrap those."""
    required = {re.match(r"[\w-]+", line)[0] for line in PROJECT["dependencies"]}
    providers, missing = metadata.packages_distributions(), set()
    for path, source in SOURCES.items():
        modules = set()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
        for name in {module.partition(".")[0] for module in modules} - sys.stdlib_module_names:
            if required.isdisjoint(p.lower().replace("_", "-") for p in providers.get(name, ())):
                missing.add((name, path.name))
    assert {entry for entry in missing if entry[0] != "pij"} == {
        ("timm", "pytorch.py"),
        *(("torch", f"{name}.py") for name in ("pytorch", "language", "anatomy")),
        *(("torch", f"{name}.py") for name in ("pytorch_editing", "replay", "reruns")),
        *itertools.product(("torch", "transformers"), ("hugging_face.py", "hub.py", "encoders.py")),
    }


def test_every_extra_that_an_error_names_exists():
    named = set(re.findall(r'require\("[\w.]+", "([\w-]+)"', "".join(SOURCES.values())))
    assert {"decoders", "tfds"} <= named <= set(PROJECT["optional-dependencies"])


def test_a_missing_library_is_an_import_error_that_names_its_extra():
    assert require("numpy.linalg", "any") is np.linalg
    with pytest.raises(ImportError, match=r'pip install "\.\[some\]" in your clone of pij\.$'):
        require("no_such_library", "some")


@pytest.mark.parametrize("decoder", infoexplain.DECODERS)
def test_only_the_decoders_of_imodels_need_their_extra(decoder, monkeypatch):
    monkeypatch.setitem(sys.modules, "imodels", None)
    x = np.arange(40.0)[:, None]
    decisions = x[:, 0] >= 20
    if decoder in ("tree", "c45"):
        assert np.mean(infoexplain.fit_decoder(x, decisions, decoder).predict(x) == decisions) > 0.9
    else:
        with pytest.raises(ImportError, match=r"extra 'decoders'"):
            infoexplain.fit_decoder(x, decisions, decoder)


def test_a_command_names_a_missing_extra_in_one_line(monkeypatch, tmp_path, capsys, rng):
    monkeypatch.setitem(sys.modules, "imodels", None)
    x = rng.normal(size=(200, 3))
    np.savez(tmp_path / "mine.npz", x=x, decisions=x[:, 0] > 0, mine=2 * x)
    options = ["--target", "decisions", "--attributions", "mine", "--decoders", "rulefit"]
    out = tmp_path / "out"
    assert main(["explain", str(tmp_path / "mine.npz"), *options, "--out", str(out)]) == 2
    assert 'pip install ".[decoders]"' in capsys.readouterr().err.splitlines()[-1]
