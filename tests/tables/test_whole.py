"""Every row of a file is read or counted, and a file that has two readings says so."""

import csv
import json
import re

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pij._files import files, records, second_file, unpacking
from pij._files.layout import Layout
from pij._inputs import sheet
from pij.cli import main


def read(path, content=None, target="y", **layout):
    if content is not None:
        path.write_bytes(content.encode())
    return files.read(path, Layout(**layout), target)


def rows_of(found):
    return [list(row) for row in zip(*found.cells.values(), strict=True)]


def counted(found):
    return sum(map(int, re.findall(r"Skipped (\d+) row", " ".join(found.notes))))


def bare(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in [["text", "y"], *rows])


def sentences(**changed):
    return [[changed.get(f"at{i}", f"scene {i} was fine"), str(i % 2)] for i in range(300)]


@pytest.mark.parametrize(
    "changed",
    [
        {"at0": '"Never closed'},
        {"at299": '"Never closed'},
        {"at3": '"Enough," he said.', "at9": '"Whole."', "at10": '"Whole again."'},
        {"at3": '" Spaced , " he said . " ', "at250": '"'},
        {"at3": '"Opens', "at9": 'closes"', "at280": '"Enough," he said.'},
        {"at3": '"Whole."', "at9": 'A "fine" scene'},
    ],
    ids=range(6),
)
def test_a_tsv_whose_quotes_enclose_nothing_keeps_them(changed, tmp_path):
    rows = sentences(**changed)
    assert rows_of(read(tmp_path / "t.tsv", bare(rows))) == rows


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize(("opens", "closes"), [(0, 1), (0, 299), (3, 9), (250, 260)])
def test_a_quotation_over_whole_rows_is_refused_and_either_option_settles_it(
    separator, opens, closes, tmp_path
):
    rows = sentences(**{f"at{opens}": '"It opens', f"at{closes}": 'and it closes"'})
    where = f"opens on line {opens + 2} and closes on line {closes + 2}.*--quotes plain"
    with pytest.raises(ValueError, match=where):
        read(tmp_path / "t.txt", bare(rows, separator))
    assert rows_of(read(tmp_path / "t.txt", quotes="plain")) == rows
    assert len(read(tmp_path / "t.txt", quotes="csv").places) == 300 - (closes - opens)


@pytest.mark.parametrize(
    "content",
    [
        bare(sentences(at3='"Opens', at5="a\tbad row", at20='closes"')),
        bare(sentences(at1='"Ulm, DE"', at3='"Opens', at20='closes"'), ","),
        bare(sentences(at3='"Opens'), ",").replace("20 was fine,0", '20 was fine,0"', 1),
    ],
    ids=["a bad row among them", "other quotes are sound", "they make one cell"],
)
def test_rows_are_not_swallowed_where_neither_reading_is_flawless(content, tmp_path):
    with pytest.raises(ValueError, match="opens on line 5 and closes on line 22"):
        read(tmp_path / "t.txt", content, skip_bad_rows=True)


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_what_pandas_quotes_is_read_as_it_was_and_refused_if_cut(separator, quoting, tmp_path):
    texts = ["a\tb", "one\n\ntwo", '"Hi" , he said', 'x\n"y" \t, "z" ;', "a,b;c\t\nd", '"']
    rows = [[str(i % 2), texts[i % 6]] for i in range(60)]
    content = pd.DataFrame(rows, columns=["y", "text"]).to_csv(
        sep=separator, index=False, quoting=quoting, lineterminator="\n"
    )
    found = read(tmp_path / "t.txt", content)
    assert rows_of(found) == rows and found.notes[0].startswith("30 row(s) have line breaks")
    with pytest.raises(ValueError, match="stray quotation mark"):
        read(tmp_path / "t.txt", content[:-2])


def test_the_command_takes_the_option_that_it_names(tmp_path, capsys):
    (tmp_path / "t.tsv").write_text(bare(sentences(at3='"Opens', at9='closes"')))
    command = ["discover", str(tmp_path / "t.tsv"), "--target", "y", "--encoder", "none"]
    command += ["--dry-run", "--out", str(tmp_path / "out")]
    assert main(command) == 2 and "--quotes plain" in capsys.readouterr().err
    assert main([*command, "--quotes", "plain"]) == 0 and "300 rows" in capsys.readouterr().out


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx", "jsonl", "arff"])
@pytest.mark.parametrize("seed", range(8))
def test_rows_read_and_rows_counted_are_the_rows_written(ending, seed, tmp_path):
    rng, header, grid = np.random.default_rng(seed), ["a", "b", "y"], ending not in "jsonl arff"
    junk = [[], ["% a remark"]] if ending == "arff" else [[]]
    if grid:
        junk += [header, ["A title"], ["", "", ""]]
    if ending in ("csv", "tsv"):
        junk += [["1", "2"], ["1", "2", "3", "4"]]
    above = [*[["Houses"], []][: rng.integers(3)], header] if grid else []
    if ending == "arff":
        above = [["@relation r"], [], *([f"@attribute {n} string"] for n in header), ["@data"]]
    rows, good, unwanted = list(above), {}, []
    for i in range(250):
        if rng.random() < 0.15:
            rows.append(junk[rng.integers(len(junk))])
        rows.append([f"a{i}", f"b{rng.integers(9)}", f"y{i % 2}"])
        if rng.random() < 0.05:
            unwanted.append(len(rows))
        else:
            good[len(rows)] = rows[-1]
    if grid and seed % 2:
        rows.append(["Total", "7", "9"])
    path = tmp_path / f"t.{ending}"
    if ending == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    elif ending == "jsonl":
        lines = [json.dumps(dict(zip(header, row, strict=True))) if row else "" for row in rows]
        path.write_text("\n".join(lines) + "\n")
    else:
        path.write_text("".join(("\t" if ending == "tsv" else ",").join(r) + "\n" for r in rows))
    found = read(path, skip_lines=[*unwanted, 9999], skip_bad_rows=True)
    assert dict(zip(found.places, rows_of(found), strict=True)) == good
    assert len(good) + counted(found) == len(rows) - (1 if grid else len(above))


def test_rows_of_a_second_file_that_the_table_lacks_are_counted(rng, tmp_path):
    np.savez(tmp_path / "e.npz", key=list("abcde"), e=rng.normal(size=(5, 3)))
    table = read(tmp_path / "t.csv", "key,y\nd,0\nb,1\nb,0\n")
    assert counted(second_file.attach(table, tmp_path / "e.npz", Layout())) == 3


@pytest.mark.parametrize("indent", [None, 1])
def test_an_array_is_limited_by_its_objects_and_not_its_lines(indent, tmp_path, monkeypatch):
    rows = [{"text": f'{"], {" * (i % 9)}"{i}', "y": i} for i in range(500)]
    for module in (unpacking, records):
        monkeypatch.setattr(module, "MAX_LINE", 100)
    monkeypatch.setattr(records, "BLOCK_CELLS", 50)
    monkeypatch.setattr(sheet, "MAX_ROWS", 500)
    found = read(tmp_path / "t.json", json.dumps(rows, indent=indent))
    assert rows_of(found) == [list(row.values()) for row in rows]
    with pytest.raises(ValueError, match="rows; the limit is 500"):  # Before the cut is found.
        read(tmp_path / "t.json", json.dumps(rows * 2, indent=indent)[:-9])
    with pytest.raises(ValueError, match=r"Row 0 of the array.*up to 100 characters"):
        read(tmp_path / "t.json", json.dumps([{"y": "x" * 999}], indent=indent))


LISTS = {
    "words": [["a", "b"], ["c"], ["d", "e", "f"]],
    "ragged": [[1, 2], [3], [4.5, 5]],
    "nested": [[["a"], ["b", "c"]], [[1]], [[], []]],
    "objects": [[{"a": 1}], [{"a": 2}, {"b": 3}], []],
    "nulls": [None, ["a", None], []],
}


@pytest.mark.parametrize("ending", ["json", "jsonl"])
@pytest.mark.parametrize("name", LISTS)
def test_lists_come_out_as_lists(name, ending, tmp_path):
    rows = [{"v": value, "y": i} for i, value in enumerate(LISTS[name])]
    content = json.dumps(rows) if ending == "json" else "\n".join(map(json.dumps, rows))
    cells = read(tmp_path / f"t.{ending}", content).cells["v"]
    assert [None if cell is None else list(cell) for cell in cells] == LISTS[name]


def test_long_ids_are_not_rounded_beside_a_missing_one(tmp_path):
    ids = [2**60, 2**60 + 1, None]
    found = read(tmp_path / "t.json", json.dumps([{"id": one, "y": 0} for one in ids]))
    assert [int(one) for one in found.cells["id"].dropna()] == ids[:2]


LABELS = [1, 0, -1, None, 2, 2] * 5


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    datasets, folder = pytest.importorskip("datasets"), tmp_path_factory.mktemp("saved")
    data = datasets.Dataset.from_dict({"n": range(30), "y": LABELS, "e": [[0.5, 1.5]] * 30})
    data = data.cast_column("y", datasets.ClassLabel(names=["no", "yes", "maybe"]))
    splits = datasets.DatasetDict(train=data, test=data)
    splits.save_to_disk(folder, num_shards={"train": 3, "test": 1})
    data.to_parquet(folder / "t.parquet")
    data.to_json(folder / "t.json")
    return folder


@pytest.mark.parametrize("name", ["train", "test/data-00000-of-00001.arrow", "t.parquet"])
def test_a_saved_dataset_is_read_in_order_with_its_classes_named(name, saved):
    found = read(saved / name)
    assert found.cells["n"].tolist() == list(range(30)) and not found.notes
    assert found.cells["y"].cat.categories.tolist() == ["no", "yes", "maybe"]
    assert found.cells["y"].cat.codes.tolist() == [-1 if y is None else y for y in LABELS]
    assert found.cells["e"].shape == (30, 2)


def test_a_part_of_a_saved_dataset_does_not_pass_for_the_whole(saved, tmp_path):
    assert read(saved / "t.json").cells["n"].tolist() == list(range(30))
    shard = saved / "train/data-00001-of-00003.arrow"
    assert re.search(r"one shard of 3.*Give its folder", read(shard).notes[0])
    with pytest.raises(ValueError, match="has the splits 'test', 'train'"):
        read(saved)
    with pytest.raises(FileNotFoundError, match="nor a folder that save_to_disk wrote"):
        read(tmp_path)
    (tmp_path / "cut.arrow").write_bytes(shard.read_bytes()[:-8])
    with pytest.raises(OSError, match="is not a whole"):
        read(tmp_path / "cut.arrow")
    (tmp_path / "state.json").write_bytes((saved / "train/state.json").read_bytes())
    with pytest.raises(OSError, match=r"data-00000-of-00003\.arrow is not a whole"):
        read(tmp_path)


def test_a_label_that_the_classes_lack_is_refused(saved, tmp_path):
    metadata = pq.read_schema(saved / "t.parquet").metadata
    pq.write_table(pa.table({"y": [0, 3]}, metadata=metadata), tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="'y' names 3 classes"):
        read(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    ("name", "target", "separator"),
    [
        ("hatecheck/test_suite_cases.csv", "label_gold", ","),
        ("imdb-edits/dev_paired.tsv.gz", "Sentiment", "\t"),
        ("imdb-edits/train_paired.tsv.gz", "Sentiment", "\t"),
        ("tables/worldbank_countries.csv", "IncomeGroup", ","),
    ],
)
def test_real_text_has_the_cells_that_pandas_finds(name, target, separator, real_data):
    expected = pd.read_csv(real_data / name, sep=separator, dtype=str, na_filter=False)
    found = rows_of(read(real_data / name, target=target))
    assert found == expected.to_numpy().tolist()
