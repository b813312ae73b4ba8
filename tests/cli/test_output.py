"""A command loses nothing.

Each command but the demo works once. Later runs hand the same files to `output.write` again.
"""

import errno
import itertools
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pij
from pij import cli
from pij._plots import html
from pij._storage import replacing
from pij.cli import output

COMMANDS = {
    "interpret": "{file} --target y --seeds 1 --group id --figures svg",
    "discover": "{file} --target y --concepts a --group id --encoder none --figures svg",
    "explain": "{file} --target y --attributions a --group id --seeds 1 --figures png",
    "intervene": "{model} {file} --input note --concepts 性别 --pairs id --rows 32 --figures svg",
    "demo": "",
}
MINE = {"notes.txt": b"1", "figures/mine.png": b"2", "found/notes.txt": b"3"}
every_command = pytest.mark.parametrize("command", COMMANDS)


def run(command, *more, out="out", file="t.csv", model="model"):
    arguments = [word.format(file=file, model=model) for word in COMMANDS[command].split()]
    return cli.main([command, *arguments, "--out", str(out), *more])


def tree(folder="out"):
    """Path -> contents, or None for a folder."""
    paths = Path(folder).rglob("*")
    return {p.relative_to(folder).as_posix(): None if p.is_dir() else p.read_bytes() for p in paths}


def names(folder="out"):
    """Of its files, without the arrays of a checkpoint, which are named at random."""
    return {n for n, content in tree(folder).items() if content is not None and "arrays-" not in n}


def put(files, folder="out"):
    for name, content in files.items():
        replacing.write(Path(folder, name), content)


@pytest.fixture(scope="module")
def worked(tmp_path_factory, tiny):
    """A folder with each command's result, and what each handed over to be written."""
    folder, handed, write = tmp_path_factory.mktemp("worked"), {}, output.write
    a, b = np.random.default_rng(0).integers(2, size=400), np.arange(400) % 2
    notes = [f"the {['good', 'bad'][k]} cat is very PRIVATE{row}" for row, k in enumerate(b)]
    ids = [f"PRIVATE{row // 2}" for row in range(400)]
    table = pd.DataFrame({"id": ids, "a": a, "性别": b, "note": notes, "y": a & b})
    table.to_csv(folder / "t.csv", index=False)

    def keep(options, *what):
        handed[options.command] = what
        write(options, *what)

    saved = {output.REPORT: "demo", output.CHECKPOINT: pij.give(pij.start(1), "a", {"a": [0, 1]})}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(output, "write", keep)
        patch.setattr(
            cli.demo, "run", lambda options: keep(options, {"format": 1, "parity": {}}, saved)
        )
        for name in COMMANDS:
            assert run(name, out=folder / name, file=folder / "t.csv", model=tiny[0] / "bert") == 0
    return folder, handed


@pytest.fixture
def started(worked, tmp_path, monkeypatch):
    """Makes the commands write without working, and lists those that got so far."""
    monkeypatch.chdir(tmp_path)
    commands = []

    def again(options):
        commands.append(options.command)
        output.write(options, *worked[1][options.command])

    for name in COMMANDS:
        monkeypatch.setattr(getattr(cli, name), "run", again)
    return commands


@pytest.fixture
def earlier(worked, started):
    """Puts a command's result in out, among the user's own files, and gives all that is there."""

    def place(command):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree(worked[0] / command, "out")
        put(MINE)
        return tree()

    return place


@pytest.mark.parametrize("command", ["interpret", "discover", "explain", "intervene"])
def test_the_json_quotes_no_row_and_the_report_does(command, worked):
    files = tree(worked[0] / command)
    assert b"PRIVATE" not in files["result.json"]
    assert (b"PRIVATE" in files["report.html"]) == (command != "explain")


@pytest.mark.parametrize(("command", "name"), [("interpret", "bars"), ("intervene", "effects")])
def test_svg_keeps_text_as_text(command, name, worked):
    assert "性别</text>" in (worked[0] / command / f"figures/{name}.svg").read_text("utf-8")


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "first release"])
@every_command
def test_a_result_replaces_all_of_any_other_and_nothing_else(command, listed, worked, earlier):
    before = earlier(command)
    if not listed:
        content = json.loads(before["result.json"])
        put({"result.json": json.dumps({k: content[k] for k in content if k != "files"}).encode()})
    following = "explain" if command == "interpret" else "interpret"
    assert run(following) == 2
    assert run(following, "--overwrite") == 0
    assert names() == {*names(worked[0] / following), *MINE} and MINE.items() <= tree().items()
    assert not [
        name for name in tree() if "arrays-" in name or name[0] == "." or name == "checkpoint"
    ]


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "first release"])
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("concepts.csv", "discover"),
        ("found/pij.json", "discover"),
        ("checkpoint/pij.json", "demo"),
        ("figures/curve.svg", "interpret"),
        ("figures/effects.svg", "intervene"),
    ],
)
def test_a_users_file_with_a_commands_name_is_kept(name, command, listed, earlier, started, capsys):
    earlier("explain")
    put({name: b"mine"} | ({} if listed else {"result.json": b'{"format": 1, "finding": ""}'}))
    before = tree()
    assert run(command, "--overwrite") == 2 and "is in the way" in capsys.readouterr().err
    assert not started and tree() == before
    assert run("explain", "--overwrite") == 0 and tree()[name] == b"mine"


def test_the_list_in_a_result_cannot_name_other_files(earlier):
    earlier("demo")
    put(
        {
            "../t.csv": b"4",
            "result.json": json.dumps(
                {"format": 1, "files": ["../t.csv", "notes.txt", "figures", "."]}
            ).encode(),
        }
    )
    assert run("explain", "--overwrite") == 0
    assert MINE.items() <= tree().items() and Path("t.csv").exists()


@pytest.mark.parametrize("way", ["itself", "relative", "symlink", "hard link", "linked folder"])
@pytest.mark.parametrize(
    "name", ["result.json", "concepts.csv", "figures/missing.svg", "found/pij.json"]
)
def test_no_command_replaces_an_input(name, way, earlier, started, capsys):
    before, path = earlier("discover"), f"out/{name}"
    os.symlink(path, "soft")
    os.link(path, "hard")
    os.symlink("out", "folder")
    ways = {"relative": f"out/figures/../{name}", "symlink": "soft", "hard link": "hard"}
    given = (ways | {"itself": os.path.abspath(path), "linked folder": f"folder/{name}"})[way]
    for command in ("interpret", "discover", "explain", "intervene"):
        assert run(command, "--overwrite", file=given) == 2
    for command in ("interpret", "discover", "explain"):
        assert run(command, "--overwrite", "--embeddings", given) == 2
    assert capsys.readouterr().err.count("would replace the input") == 7
    assert not started and tree() == before


def test_an_input_in_a_results_folder_is_kept(earlier, started):
    earlier("discover")
    (arrays,) = Path("out/found").glob("arrays-*")
    (arrays / "model").mkdir()
    assert run("intervene", "--overwrite", model=arrays / "model") == 2
    assert run("discover", "--overwrite", "--encoder", str(arrays)) == 2 and not started
    assert run("intervene", "--overwrite", file="out/found/notes.txt", model="out/figures") == 0
    assert MINE.items() <= tree().items()


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("figures", "interpret"),
        ("found", "discover"),
        ("checkpoint", "demo"),
        ("result.json/mine", "explain"),
    ],
)
def test_what_cannot_be_written_is_refused_before_the_work(name, command, started):
    put({name: b"mine"})
    assert run(command, "--overwrite") == 2 and not started and names() == {name}


@every_command
def test_a_full_disk_changes_nothing(command, earlier, monkeypatch, capsys):
    before, write = earlier("discover"), replacing.write

    def fill(file, content):
        if file.name == "result.json":  # The last to be written.
            write(file, content[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(file, content)

    monkeypatch.setattr(replacing, "write", fill)
    assert run(command, "--overwrite") == 2 and tree() == before
    assert run(command, out="new/folder") == 2 and not Path("new").exists()
    assert capsys.readouterr().err.count("No space left") == 2


@pytest.mark.parametrize("fault", ["error", "interrupt", "kill"])
def test_a_fault_at_any_rename_leaves_the_earlier_result(fault, earlier, monkeypatch):
    before, replace = earlier("discover"), Path.replace
    new = ["figures/reliance.svg", "figures/bars.svg", "figures/curve.svg"]
    for step in itertools.count():
        calls = itertools.count()
        with monkeypatch.context() as patch:

            def failing(source, destination, calls=calls, step=step):
                call = next(calls)
                if call == step or (call > step and fault == "kill"):  # The dead undo nothing.
                    raise OSError if fault == "error" else KeyboardInterrupt
                return replace(source, destination)

            patch.setattr(Path, "replace", failing)
            if (status := run("interpret", "--overwrite")) == 0:
                break
        assert status == (2 if fault == "error" else 130)
        if fault == "kill":
            left = {name: file for name, file in tree().items() if not name.startswith(".pij")}
            assert left == before or "result.json" not in left
            assert left.items() <= before.items() or names().isdisjoint(
                ["concepts.csv", "found/pij.json"]
            )
            assert run("interpret") == 2
        assert tree() == before
    assert step == 12 and {*new} <= names()


def test_an_error_while_drawing_changes_nothing(worked, tmp_path, monkeypatch):
    picture = html.picture

    def draw(figure, ending):
        if ending == "png":
            raise ValueError("Image size is too large.")
        return picture(figure, ending)

    monkeypatch.setattr(html, "picture", draw)
    before = tree(shutil.copytree(worked[0] / "discover", tmp_path / "out"))
    assert run("explain", "--overwrite", out=tmp_path / "out", file=worked[0] / "t.csv") == 2
    assert tree(tmp_path / "out") == before


@every_command
def test_the_folder_itself_stays(command, worked, earlier, monkeypatch):
    """So it may be the working directory, a link's target or a mount point."""
    earlier("interpret")
    os.symlink("out", "link")
    folder = os.stat("out").st_ino
    assert run(command, "--overwrite", out="link") == 0 and Path("link").is_symlink()
    monkeypatch.chdir("out")
    assert run(command, "--overwrite", out=".") == 0
    assert os.stat(".").st_ino == folder and names(".") == {*names(worked[0] / command), *MINE}


def test_a_second_writer_waits_for_the_first(started):
    second = threading.Thread(target=run, args=["explain"])
    with replacing.writing(Path("out")) as draft:
        put({"half": b"1"}, draft)
        second.start()
        second.join(0.3)
        assert not started and (draft / "half").exists()
    second.join()
    assert "result.json" in names()
