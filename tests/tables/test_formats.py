"""One table gives one result in every format, and a file that cannot be read says why."""

import bz2
import datetime
import gzip
import json
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings

from pij._files import files, unpacking
from pij._files.layout import Layout
from pij._inputs import table
from pij._inputs.hints import Hints
from pij._inputs.table import of_arguments
from pij.cli import main
from tests.random_tables import SEEDS, assert_same_table, random_table


def understand(path, target="y", **layout):
    found = files.read(path, Layout(**layout), target)
    return table.understand(found, table.Parts(found.find(target)), Hints())


def in_memory(frame):
    return of_arguments(frame, "y")


def as_csv(frame, path):
    frame.to_csv(path, index=False)  # It compresses by the ending.


def as_zstandard(frame, path):
    with pa.output_stream(path, compression="zstd") as file:
        file.write(frame.to_csv(index=False).encode())


def as_json_lines(frame):
    rows = frame.to_dict("records")
    rows = [{k: v for k, v in row.items() if np.ndim(v) or pd.notna(v)} for row in rows]
    return "".join(json.dumps(row, default=lambda v: np.asarray(v).tolist()) + "\n" for row in rows)


def as_json_array(frame):
    return json.dumps([json.loads(line) for line in as_json_lines(frame).splitlines()])


def as_arff(frame):
    def cell(value):
        return "?" if pd.isna(value) else repr(value) if isinstance(value, str) else str(value)

    kinds = {
        name: f"{{{','.join(map(cell, cells.dropna().unique()))}}}"
        if name in ("y", "home town", "flag")
        else ("string" if name == "code" else "numeric")
        for name, cells in frame.items()
    }
    lines = ["@relation t", *(f"@attribute {n!r} {kind}" for n, kind in kinds.items()), "@data"]
    return "\n".join(lines + [",".join(map(cell, row)) for row in frame.itertuples(False)]) + "\n"


def as_arrays(frame):
    text = frame.select_dtypes(exclude=["number", "bool"]).columns
    return {n: c.fillna("").to_numpy(str) if n in text else c.to_numpy() for n, c in frame.items()}


WRITERS = {
    **dict.fromkeys(["t.csv", "t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.csv.zip", "T.GZ"], as_csv),
    "t.csv.zst": as_zstandard,
    "t.txt": lambda frame, path: frame.to_csv(path, sep=" ", index=False, na_rep="NA"),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.jsonl": lambda frame, path: path.write_text(as_json_lines(frame), "utf-8"),
    "t.jsonl.gz": lambda frame, path: path.write_bytes(
        gzip.compress(as_json_lines(frame).encode())
    ),
    "t.json": lambda frame, path: path.write_text(as_json_array(frame), "utf-8"),
    "t.json.xz": lambda frame, path: path.write_bytes(lzma.compress(as_json_array(frame).encode())),
    "lines.json": lambda frame, path: path.write_text(as_json_lines(frame), "utf-8"),
    "stream.arrow": lambda frame, path: pl.from_pandas(frame).write_ipc_stream(path),
    "t.arff": lambda frame, path: path.write_text(as_arff(frame), "utf-8"),
    "t.parquet": pd.DataFrame.to_parquet,
    "t.feather": pd.DataFrame.to_feather,
    "t.arrow": lambda frame, path: pl.from_pandas(frame).write_ipc(path, compression="zstd"),
    "t.npz": lambda frame, path: np.savez_compressed(path, **as_arrays(frame)),
    "t.npy": lambda frame, path: np.save(
        path, np.rec.fromarrays(list(as_arrays(frame).values()), names=list(frame))
    ),
}


@settings(max_examples=5)
@given(SEEDS)
def test_a_table_is_understood_alike_in_every_format(tmp_path_factory, seed):
    frame, folder = random_table(seed), tmp_path_factory.mktemp("formats")
    frame["größe"] = frame["größe"].map("{:.15g}".format).astype(float)  # All that Excel keeps.
    expected = in_memory(frame)
    for name, write in WRITERS.items():
        write(frame, folder / name)
        assert_same_table(understand(folder / name), expected, name)


@settings(max_examples=5)
@given(SEEDS)
def test_so_are_durations_and_embeddings_where_a_format_has_them(tmp_path_factory, seed):
    folder = tmp_path_factory.mktemp("formats")
    for option, names in {
        "durations": ["t.csv", "t.parquet", "t.arrow"],
        "vectors": ["t.json", "t.jsonl", "t.parquet", "t.feather", "t.arrow"],
    }.items():
        frame = random_table(seed, **{option: True})
        for name in names:
            WRITERS[name](frame, folder / name)
            assert_same_table(understand(folder / name), in_memory(frame), name)


def test_the_command_gives_one_result_for_every_format(tmp_path):
    frame, results = random_table(0)[["price", "flag", "season", "y"]], []
    for name in ("t.csv.xz", "t.xlsx", "t.jsonl", "t.arff"):
        WRITERS[name](frame, tmp_path / name)
        command = ["interpret", str(tmp_path / name), "--target", "y", "--overwrite"]
        assert main([*command, "--out", str(tmp_path)]) == 0
        result = json.loads((tmp_path / "result.json").read_bytes())
        results.append((result["reliance"], result["nats"]))
    assert results == results[:1] * 4 and results[0][0]["price"]["verdict"] == "used"


def test_arrays_of_numbers_are_tables_too(rng, tmp_path):
    x, y = rng.integers(-8, 8, (50, 3)) / 4, np.arange(50) % 2
    tensors = {"x": torch.tensor(x).bfloat16(), "y": torch.tensor(y), "scale": torch.tensor(2.0)}
    safetensors.torch.save_file(tensors, tmp_path / "t.safetensors")
    np.testing.assert_array_equal(understand(tmp_path / "t.safetensors").features["x"].values, x)
    np.save(tmp_path / "t.npy", np.asfortranarray(np.column_stack([x, y])).astype(">f8"))
    found = understand(tmp_path / "t.npy", "4")
    np.testing.assert_array_equal([c.values for c in found.features.values()], x.T)
    assert found.target.values.tolist() == y.tolist()
    with pytest.raises(ValueError, match=r"with no names.*--embeddings"):
        understand(tmp_path / "t.npy")
    tensors["x"] = tensors["x"].to(torch.float8_e4m3fn)
    safetensors.torch.save_file(tensors, tmp_path / "t.safetensors")
    with pytest.raises(ValueError, match="'x' has the type F8_E4M3"):
        understand(tmp_path / "t.safetensors")


FRAME = random_table(1)[["weight", "home town", "price", "y"]]
ARFF, JSON_LINES = as_arff(FRAME), as_json_lines(FRAME)
SPACED = FRAME.to_csv(sep=" ", index=False, na_rep="NA")
SAME = {
    "mark and Windows line ends.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "nulls.ndjson": FRAME.to_json(orient="records", lines=True),
    "numbers as text.jsonl": FRAME.astype({"price": str}).to_json(orient="records", lines=True),
    "indented.json": "\ufeff\n" + FRAME.to_json(orient="records", indent=2).replace("\n", "\r\n"),
    "an array.jsonl": as_json_array(FRAME),
    "capitals and tabs.arff": ARFF.replace("@attribute ", "@ATTRIBUTE\t").replace("@data", "@DATA"),
    "comments.arff": "% About\n\n" + ARFF.replace("}\n", "} % a list\n% more\n") + "%\n",
    "integer means any number.arff": ARFF.replace("numeric", "integer"),
    "a range.arff": ARFF.replace("numeric", "real [0, 9]"),
    "Windows line ends.arff": "\ufeff" + ARFF.replace("\n", "\r\n"),
    "aligned.txt": SPACED.replace(" ", "   ").replace("\n", "  \n  "),
    "tabs among spaces.txt": SPACED.replace(" kept", "\tkept"),
    "a title that names the target.txt": "All y in 2020\n" + SPACED,
    "NumPy's header.txt": "# " + SPACED,
}


@pytest.mark.parametrize("name", SAME)
def test_a_variant_gives_the_same_table(name, tmp_path):
    (tmp_path / name).write_bytes(SAME[name].encode())
    layout = {"separator": " "} if "tabs among" in name else {}
    assert_same_table(understand(tmp_path / name, **layout), in_memory(FRAME))


def test_columns_set_apart_by_spaces_and_one_tab_get_the_advice_that_reads_them(tmp_path):
    (tmp_path / "t.data").write_text("".join(f'{i}.5  {i % 3}  7.\t"a b"\n' for i in range(40)))
    with pytest.raises(ValueError, match="pass --separator space"):
        understand(tmp_path / "t.data", "1", header=0)
    found = understand(tmp_path / "t.data", "1", header=0, separator=" ")
    np.testing.assert_array_equal(found.target.values, np.arange(40) + 0.5)


def test_sparse_rows_of_arff_and_records_of_json_are_spread_out(tmp_path):
    rows = "{0 1.5, 1 '2020-01-02'}\n{1 '2020-01-03', 2 b}\n" * 10
    head = "@relation r\n@attribute x real\n@attribute d date 'yyyy-MM-dd'\n@attribute y {a, b}\n"
    (tmp_path / "t.arff").write_text(f"{head}@data\n{rows}")
    cells = files.read(tmp_path / "t.arff", Layout(), "y").cells
    assert (cells["x"][:2].tolist(), cells["y"][:2].tolist()) == ([1.5, 0], ["a", "b"])
    (tmp_path / "t.jsonl").write_text('{"m": {"a": 1, "b": {"c": "x"}}}\n{"m": null}\n')
    sheet = files.read(tmp_path / "t.jsonl", Layout(), "y")
    assert sheet.find_all("m") == ["m.a", "m.b.c"] and sheet.cells["m.b.c"][0] == "x"


def zipped(**members):
    def write(path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return write


CSV = FRAME.to_csv(index=False).encode()
FAULTS = {
    "cut.jsonl": (JSON_LINES + '{"y": 1', rf"Line {len(FRAME) + 1} is not one JSON.*--skip-lines"),
    "a list.jsonl": ("[1, 2]\n", "Line 1 is not one JSON object .it is a list"),
    "twice.jsonl": ('{"y": 1, "y": 2}', "the key 'y' twice"),
    "case.jsonl": (JSON_LINES.replace('"price"', '"Price"', 3), "key 'Price', and some 'price'"),
    "ragged.jsonl": (
        '{"y": 1, "v": [1.5]}\n{"y": 0, "v": [1.5, 2]}\n' * 9,
        "'v' is left out: lists",
    ),
    "cut.json": (as_json_array(FRAME)[:-9], f"Row {len(FRAME) - 1} of the array"),
    "no bracket.json": (as_json_array(FRAME)[:-1], "the last bracket is missing"),
    "two arrays.json": (as_json_array(FRAME) * 2, "or text follows"),
    "last comma.json": ('[{"y": 1},]', "Row 1 of the array"),
    "lists.json": ("[[1, 2], [3, 4]]", "not one JSON object .it is a list"),
    "a list in it.json": ('[{"y": 1}, [3, 4]]', "Row 1 of the array.*it is a list"),
    "by columns.json": (FRAME.to_json(), "is neither an array.*orient='records'"),
    "a document.json": (FRAME.to_json(orient="table", indent=1), "is neither an array"),
    "empty.jsonl": ("\n", "no rows"),
    "only a mark.csv": ("\ufeff", "is empty"),
    "empty.arff": ("", "is empty"),
    "long.arff": (ARFF + "1,5,Köln,3,sold\n", f"Line {len(FRAME) + 7} does not have one value"),
    "unlisted.arff": (ARFF + "1,Ulm,3,sold\n", "a value that its attribute does not list"),
    "text.arff": (ARFF + "x,Köln,3,sold\n", "holds text where"),
    "open list.arff": (ARFF.replace("}", ",a" * 60), "Line 3 comes before @data"),
    "csv.arff": (CSV, "Line 1 comes before @data"),
    "cut.csv.gz": (gzip.compress(CSV)[:-20], "not a whole .gz file"),
    "cut.csv.bz2": (bz2.compress(CSV)[:-20], "not a whole .bz2 file"),
    "cut.csv.xz": (lzma.compress(CSV)[:-20], "not a whole .xz file"),
    "cut.csv.zst": (pa.compress(CSV, "zstd", asbytes=True)[:-20], "not a whole .zst file"),
    "plain.csv.gz": (CSV, "Not a gzipped file"),
    "packed.csv": (gzip.compress(CSV), "wrong ending, or is in a format that pij does not read"),
    "two.zip": (zipped(a=CSV, b=CSV), "must hold one file, and holds 'a', 'b'"),
    "text.xlsx": (CSV, "not a whole .xlsx file"),
    "zip.xlsx": (zipped(a=CSV), "not a whole .xlsx file"),
    "text.feather": (CSV, "not a whole Feather"),
    "text.safetensors": (CSV, "not a whole safetensors"),
    "text.npy": (CSV, "Cannot read .* as .npy"),
    "pickle.npy": (lambda path: np.save(path, np.array([{}] * 20)), "Python objects"),
    **dict.fromkeys(("t.xls", "t.tar.gz", "t.SAV", "t.npy.gz"), (CSV, "pij does not read")),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(name, tmp_path):
    content, message = FAULTS[name]
    if callable(content):
        content(tmp_path / name)
    else:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises((ValueError, OSError), match=message):
        understand(tmp_path / name)


def test_a_zip_from_a_mac_holds_one_file(tmp_path):
    zipped(**{"d/t.jsonl": JSON_LINES, "__MACOSX/d/._t.jsonl": "x", "d/": ""})(tmp_path / "t.zip")
    assert_same_table(understand(tmp_path / "t.zip"), in_memory(FRAME))


def test_a_sheet_is_chosen_only_where_one_could_be_meant(tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["houses"], "by": ["me"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=2)
        page = book.sheets["Data"]
        page["C1"], page[f"F{len(FRAME) + 7}"] = "Houses, 2020", "Source: the town"
        page.merge_cells("C1:F1")
    found = understand(path)
    assert_same_table(found, in_memory(FRAME))
    assert found.sheet.places[0] == 5 and "'Data'" in found.notes[0]
    with pd.ExcelWriter(path, mode="a") as book:
        FRAME[:30].to_excel(book, sheet_name="Some", index=False)
    with pytest.raises(ValueError, match=r"the sheets 'Data', 'Some'. Choose one with --sheet"):
        understand(path)
    assert understand(path, sheet="some").rows == understand(path, sheet="3").rows == 30
    with pytest.raises(ValueError, match=r"no sheet 'All'. It has 'Notes', 'Data', 'Some'"):
        understand(path, sheet="All")


def test_a_workbooks_cells_keep_their_meaning(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["site", "wait", "share", "typed", "y"])
    for i in range(40):
        share = "#DIV/0!" if i == 3 else 1.001 + i / 250
        book.active.append([f"site {i // 20}", datetime.timedelta(hours=i), share, f"{i},5", i % 2])
    for cells in ("A2:A21", "A22:A41"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    site, wait, share, typed = understand(tmp_path / "t.xlsx").features.values()
    assert site.values.tolist() == [0] * 20 + [1] * 20 and typed.values[1] == 1.5
    assert wait.values.tolist() == [3600 * i for i in range(40)]
    np.testing.assert_allclose(share.values[:4], [1.001, 1.005, 1.009, np.nan])


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "t.npy"])
def test_the_limit_is_on_what_a_file_unpacks_to(name, tmp_path, monkeypatch):
    frame = pd.DataFrame({"code": ["x" * 1000] * 300, "y": ["a", "b"] * 150})
    WRITERS[name](frame.assign(code=frame["code"] + frame.index.astype(str)), tmp_path / name)
    monkeypatch.setattr(unpacking, "MAX_BYTES", 200_000)
    with pytest.raises(ValueError, match="bytes of data; the limit is 200,000"):
        understand(tmp_path / name)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1,2\n", "rows; the limit"),
        (b"1,2", "a line past the limit"),
        (b"1" * 99 + b"\n", "its size"),
    ],
)
def test_unpacking_stops_at_the_first_limit(line, message, tmp_path, monkeypatch):
    """Had it gone on, it would have found the file damaged."""
    monkeypatch.setattr(unpacking, "_ANY_RATIO_BYTES", 40_000_000)
    part = lzma.compress(line * (4_000_000 // len(line)), preset=0)
    (tmp_path / "t.csv.xz").write_bytes(part * 20 + part[:-20])
    with pytest.raises(ValueError, match=message):
        understand(tmp_path / "t.csv.xz")


@pytest.mark.parametrize("cell", ["x" * 1000, ["x" * 500] * 2, {"a.b": "x" * 1000}], ids=range(3))
def test_text_that_parquet_stores_once_counts_in_each_of_its_rows(cell, tmp_path, monkeypatch):
    pd.DataFrame({"co.de": [cell] * 300, "y": [0, 1] * 150}).to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(unpacking, "MAX_BYTES", 400_000)
    assert len(files.read(tmp_path / "t.parquet", Layout(), "y").places) == 300
    monkeypatch.setattr(unpacking, "MAX_BYTES", 200_000)
    with pytest.raises(ValueError, match="bytes of data; the limit is 200,000"):
        files.read(tmp_path / "t.parquet", Layout(), "y")
