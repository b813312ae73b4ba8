import dataclasses
import functools
import gc
import gzip
import os
import struct
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings

import pij
from pij._engine import devices, memory_maps, runs
from pij._engine.devices import Effort

jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

TESTS = Path(__file__).parent
# A test in these folders is quick, unless it is long, uses a slow fixture or is listed below.
QUICK_FOLDERS = {"inputs", "tables", "stats", "reliance", "discovery", "cli"}
SLOW_FIXTURES = {"learned", "tiny", "real_data"}
NOT_QUICK = (  # They compile, or take seconds. Each is the start of a test's ID.
    "cli/test_demo.py::test_the_demo",
    "cli/test_tutorials.py",
    "cli/test_cache.py::test_a_second_command",
    "cli/test_tables.py::test_a_withheld_concept",
    "discovery/test_bad_input.py::test_a_rest_with_next_to_nothing",
    "discovery/test_bottleneck.py",
    "discovery/test_command.py::test_embeddings",
    "discovery/test_command.py::test_the_command",
    "discovery/test_describing.py",
    "discovery/test_finding.py",
    "discovery/test_slices.py",
    "reliance/test_estimates.py::test_the_families",
    "reliance/test_vectors.py::test_measure_keeps_a_faint_factor",
)
# These groups go first, longest first, so that the processes end together.
LONGEST = ("world", "digits", "test_devices", "test_doubts", "test_tasks", "test_options")

compiled = []  # The name of each program that was compiled since the present test began.


def note_compilation(event, duration, fun_name="", **_):
    if event.endswith("backend_compile_duration"):  # It comes for a program in the cache too.
        compiled.append(fun_name)


def pytest_configure(config):
    """Options for this process, and for every worker and program that it starts.

    Compiling is half of the suite's time, so all share one cache, which `--cache-clear` empties. It
    also keeps the commands out of the user's own.
    """
    options = {
        "jax_compilation_cache_dir": str(config.cache.mkdir("jax")),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_include_full_tracebacks_in_locations": False,  # Quicker to compile.
        # For single operations and a plain `jax.jit`. The flags of pij's own programs override it.
        "jax_disable_most_optimizations": True,
    }
    for name, value in options.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
    # Each worker keeps to its own cores, or its idle threads would spin on the other's.
    if hasattr(config, "workerinput") and hasattr(os, "sched_setaffinity"):
        cores, worker = sorted(os.sched_getaffinity(0)), config.workerinput
        own = cores[int(worker["workerid"].removeprefix("gw")) :: worker["workercount"]]
        os.sched_setaffinity(0, own or cores)
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    gc.set_threshold(50_000)  # Tracing makes many objects that live long.
    jax.monitoring.register_event_duration_secs_listener(note_compilation)


def group_of(item):
    return item.get_closest_marker("xdist_group").args[0]


def is_quick(item):
    path = item.path.relative_to(TESTS)
    return (
        path.parts[0] in QUICK_FOLDERS
        and not item.get_closest_marker("long")
        and SLOW_FIXTURES.isdisjoint(item.fixturenames)
        and not f"{path.as_posix()}::{item.name}".startswith(NOT_QUICK)
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Compiling takes most of the time, so tests that share programs go to one process."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            group = "world" if "learned" in item.fixturenames else item.path.stem
            item.add_marker(pytest.mark.xdist_group(group))
        if is_quick(item):
            item.add_marker(pytest.mark.quick)
    ranks = {group: rank for rank, group in enumerate(LONGEST)}
    items.sort(key=lambda item: (ranks.get(group_of(item), len(ranks)), is_quick(item)))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    compiled.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if compiled and item.get_closest_marker("quick"):
        names = ", ".join(sorted(set(compiled)))
        pytest.fail(f"A quick test compiled {names}. List it in NOT_QUICK, in tests/conftest.py.")
    return result


@functools.cache
def jit_with_less_effort(function, effort):
    return devices.jit(function, Effort.USUAL if effort is Effort.TRAINING else Effort.BRIEF)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Tests that train a few hundred steps on shapes of their own compile with less effort.

    The whole loop, in the group "world", and all other tests use the flags that ship.
    """
    with pytest.MonkeyPatch.context() as patch:
        if (
            item.path.parent.name in ("progressive", "reliance", "cli")
            and group_of(item) != "world"
            and not item.get_closest_marker("long")
        ):
            patch.setattr(runs, "_jit", jit_with_less_effort)
        return (yield)


@pytest.fixture
def rng():
    """The same numbers for a test, whichever others run."""
    return np.random.default_rng(2026)


@dataclasses.dataclass
class World:
    """Small noisy images that mix three independent factors."""

    x: np.ndarray
    shape: np.ndarray
    bright: np.ndarray
    tall: np.ndarray


@pytest.fixture(scope="session")
def world():
    rng = np.random.default_rng(7)
    factors = [rng.integers(values, size=3000) for values in (4, 2, 2)]
    x = sum(rng.normal(size=(4, 4, 5))[factor] for factor in factors)
    return World(x + 0.1 * rng.normal(size=x.shape), *factors)


@pytest.fixture(scope="session")
def learned(world):
    return pij.learn(pij.start([0, 3]), "shape", world.x, world.shape, steps=300)


@pytest.fixture(scope="session")
def known(learned, world):
    return pij.split(learned, world.x, steps=700)


@pytest.fixture(scope="session")
def briefly():
    """Options for a short reading of an easy task."""
    return {"steps": 200, "gamma": [0.02, 0.1]}


@pytest.fixture(scope="session")
def reading(known, world, briefly):
    """Of a task that needs one bit of the shape, and the brightness, which has no name yet."""
    return pij.interpret(known, world.x, (world.shape % 2) ^ world.bright, **briefly)


@pytest.fixture(scope="session")
def promoted(known, reading, world):
    return pij.promote(known, reading, "bright", world.x)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("PIJ_DATA"):
        pytest.skip("PIJ_DATA does not name a folder of real data")
    return Path(os.environ["PIJ_DATA"]).resolve()


@pytest.fixture(scope="session")
def write_idx():
    """Writes images of bytes and their labels as MNIST's four files, the last 15% as its test."""

    def write(folder, images, labels):
        folder.mkdir(parents=True, exist_ok=True)
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            parts = np.split(array.astype(np.uint8), [len(array) * 17 // 20])
            for name, part in zip(("train", "t10k"), parts, strict=True):
                header = struct.pack(f">{part.ndim + 1}I", 0x800 + part.ndim, *part.shape)
                path = folder / f"{name}-{kind}-ubyte.gz"
                path.write_bytes(gzip.compress(header + part.tobytes(), 1))
        return folder

    return write


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Folders with a small random BERT classifier and a GPT-2, and texts for them."""
    import tokenizers
    import torch
    import transformers

    words = ["[PAD]", "[UNK]", "the", "a", "good", "bad", "cat", "dog", "very", "is", "are", "<b>"]
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="[PAD]", unk_token="[UNK]"
    )
    sizes = {"vocab_size": len(words), "hidden_size": 16, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "max_position_embeddings": 16, "initializer_range": 0.5}
    torch.manual_seed(0)
    models = {
        "bert": transformers.BertForSequenceClassification(
            transformers.BertConfig(intermediate_size=16, id2label={0: "no", 1: "yes"}, **sizes)
        ),
        "gpt": transformers.GPT2LMHeadModel(
            transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)
        ),
    }
    folder = tmp_path_factory.mktemp("models")
    for name, model in models.items():
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    rng = np.random.default_rng(1)
    concepts = {"mood": rng.choice(["good", "bad"], 120), "pet": rng.choice(["cat", "dog"], 120)}
    tails = rng.choice(["is", "is very", "<b> is a"], 120)

    def texts(**changed):
        rows = zip(*(concepts | changed).values(), tails, strict=True)
        return [f"the {mood} {pet} {tail}" for mood, pet, tail in rows]

    return folder, concepts, texts


@pytest.fixture
def compilations(monkeypatch):
    """The name of each program that is compiled during a test. None is dropped meanwhile."""
    monkeypatch.setattr(memory_maps, "make_room", lambda: None)
    compiled.clear()
    return compiled
