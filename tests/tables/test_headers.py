"""Names land on their own columns, and the rows of a second file on their own rows."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from pij._files import files, second_file
from pij._files.layout import Layout
from pij.cli import main

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": _rng.normal(size=60),
        "town": _rng.choice(["Ulm", "Bonn"], 60),
        "y": np.arange(60) % 3,
    },
    index=[f"{i:04}.jpg" for i in range(60)],
)


def read(path, content, **layout):
    path.write_text(content)
    return files.read(path, Layout(**layout), "y")


def one_short(separator, end="", frame=FRAME):
    return frame.to_csv(sep=separator, index_label=False).replace("\n", f"{end}\n", 1)


SHORT = {
    "R": one_short(" ", frame=FRAME.set_axis(range(1, 61))),
    "CelebA": "60\n" + one_short(" ", " "),
    "tabs": one_short("\t"),
    "a separator at its end": one_short(",", ","),
    "the last column is often empty": one_short(",", frame=FRAME.assign(z=[None] * 59 + ["a"])),
}


@pytest.mark.parametrize("name", SHORT)
@pytest.mark.parametrize("options", [{}, {"skip_bad_rows": True}])
def test_a_header_that_is_a_name_short_is_refused_and_the_advice_lines_it_up(
    name, options, tmp_path
):
    with pytest.raises(ValueError, match="pass --unnamed first"):
        read(tmp_path / "t.txt", SHORT[name], **options)
    cells = read(tmp_path / "t.txt", SHORT[name], unnamed="first").cells
    assert (cells["town"].tolist(), cells["y"].tolist()) == (
        FRAME["town"].tolist(),
        FRAME["y"].astype(str).tolist(),
    )


def test_the_name_that_is_lacking_may_be_the_last(tmp_path):
    content = FRAME.assign(z=1).to_csv(index_label="file").replace(",z\n", "\n")
    cells = read(tmp_path / "t.csv", content, unnamed="last").cells
    assert list(cells) == ["file", "size", "town", "y", "column 5"]
    with pytest.raises(ValueError, match="lacks no name"):
        read(tmp_path / "t.csv", FRAME.to_csv(index=False), unnamed="first")


def test_cells_that_are_no_labels_get_no_advice_to_shift_the_names(tmp_path):
    with pytest.raises(ValueError, match=r"4 cells\. Name every column, and put quotes"):
        read(tmp_path / "t.csv", FRAME.to_csv(index=False).replace(".", ","))
    sheet = read(tmp_path / "t.csv", FRAME.assign(z=1).to_csv(index=False).replace(",z\n", ",\n"))
    assert [doubt.code for doubt in sheet.doubts] == ["doubtful_header"]


def dry_run(path, *options):
    return main(["interpret", str(path), "--dry-run", "--out", "unused", *options])


def test_repeated_names_are_told_apart_and_copies_are_skipped(tmp_path, capsys):
    frame = FRAME.assign(other=-FRAME["size"], copy=FRAME["town"])
    frame.to_csv(tmp_path / "t.csv", index=False, header=["size", "town", "y", "size", "town"])
    sheet = files.read(tmp_path / "t.csv", Layout(), "y")
    assert list(sheet.cells) == ["size (column 1)", "town", "y", "size (column 4)"]
    assert "column 5, which is a copy" in sheet.notes[0]
    assert dry_run(tmp_path / "t.csv", "--target", "y", "--ignore", "Size") == 0
    assert capsys.readouterr().out.count("ignored") == 2
    assert dry_run(tmp_path / "t.csv", "--target", "size") == 2
    assert "Choose: 'size (column 1)', 'size (column 4)'" in capsys.readouterr().err
    assert dry_run(tmp_path / "t.csv", "--target", "size (column 4)") == 0


TABLE = FRAME.rename_axis("file").reset_index()
VECTORS = _rng.normal(size=(60, 4)).astype(np.float32)
_ORDER = _rng.permutation(60)
_WIDE = pd.DataFrame(VECTORS.astype(float))
_LISTS = pd.DataFrame({"e": list(VECTORS)})
BESIDE = {
    "e.npy": lambda path: np.save(path, VECTORS),
    "e.safetensors": lambda path: safetensors.numpy.save_file({"e": VECTORS}, path),
    "e.npz": lambda path: np.savez(path, e=VECTORS[_ORDER], File=FRAME.index.to_numpy(str)[_ORDER]),
    "e.tsv": lambda path: np.savetxt(path, VECTORS, delimiter="\t"),
    "e.txt": lambda path: np.savetxt(path, VECTORS),
    "e.csv": lambda path: _WIDE.to_csv(path),
    "e.keyed.csv": lambda path: _WIDE.set_axis(FRAME.index)[::-1].to_csv(path, index_label="FILE"),
    "e.parquet": lambda path: _LISTS.assign(y=TABLE["y"] * 1.0).to_parquet(path),
    "e.feather": lambda path: _LISTS.to_feather(path),
}


def attach(folder, name, table=TABLE):
    table.to_parquet(folder / "t.parquet")
    sheet = files.read(folder / "t.parquet", Layout(), "y")
    return second_file.attach(sheet, folder / name, Layout())


@pytest.mark.parametrize("name", BESIDE)
def test_embeddings_in_a_second_file_join_their_rows(name, tmp_path):
    BESIDE[name](tmp_path / name)
    sheet = attach(tmp_path, name)
    assert list(sheet.cells) == [*TABLE, "e"]
    np.testing.assert_array_equal(sheet.cells["e"], VECTORS)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (_LISTS[1:], "59 rows but the table has 60"),
        (_LISTS.iloc[_ORDER], "different indexes"),
        (_LISTS.assign(y=TABLE["y"]).iloc[_ORDER], "'y' differs between"),
        (_LISTS.assign(file=TABLE["file"])[1:], "no row whose 'file' is '0000.jpg'"),
        (_LISTS.assign(image=TABLE["file"]), "'image' seems to label the rows"),
    ],
    ids=range(5),
)
def test_a_second_file_that_may_not_line_up_is_refused(frame, message, tmp_path):
    frame.to_parquet(tmp_path / "e.parquet")
    with pytest.raises(ValueError, match=message):
        attach(tmp_path, "e.parquet")


def test_a_command_ranks_attributions_from_a_second_file(rng, tmp_path):
    good, noise = rng.normal(size=(2, 300, 2))
    pd.DataFrame({"y": good[:, 0] > 0, "z": 1}).to_csv(tmp_path / "t.csv", index=False)
    safetensors.numpy.save_file({"good": good, "noise": noise}, tmp_path / "e.safetensors")
    command = ["explain", str(tmp_path / "t.csv"), "--target", "y", "--seeds", "1"]
    command += ["--embeddings", str(tmp_path / "e.safetensors"), "--attributions", "noise,good"]
    assert main([*command, "--out", str(tmp_path)]) == 0
    result = json.loads((tmp_path / "result.json").read_bytes())
    assert result["order"] == {"tree": ["good", "noise"]}
    assert result["settings"]["embeddings"] == "e.safetensors"
