"""Files as people save them give the clean file's table, or a message that names the cause."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pij._files import files
from pij._files.layout import Layout
from pij._inputs import sheet, table
from pij.cli.wording import FlagHints

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "größe": _rng.normal(size=60).round(2),
        "price": _rng.uniform(500, 3000, 60).round(1),
        "town": _rng.choice(["Besançon", "São Paulo, SP", "Köln"], 60),
        "sold": _rng.choice(["yes", "no"], 60),
    }
)
FRAME.loc[3, "größe"] = np.nan
CLEAN = FRAME.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
PADDED = FRAME.to_csv(index=False, sep="|", quoting=csv.QUOTE_ALL).replace("|", " , ")


def understand(path, target="sold", **layout):
    found = files.read(path, Layout(**layout), target)
    return table.understand(found, table.Parts(found.find(target)), FlagHints())


def assert_is_the_frame(found):
    assert [found.target.labels[i] for i in found.target.values] == FRAME["sold"].tolist()
    size, price, town = found.features.values()
    np.testing.assert_array_equal([size.values, price.values], FRAME.iloc[:, :2].T)
    assert [town.labels[i] for i in town.values] == FRAME["town"].tolist()


def with_price(form, **options):
    return FRAME.assign(price=FRAME["price"].map(form)).to_csv(index=False, **options)


SAME = {
    "clean": CLEAN,
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": with_price("{:,}".format),
    "thousands points": with_price(
        lambda v: f"{v:,}".translate(str.maketrans(",.", ".,")), sep=";", decimal=","
    ),
    "currency": with_price("€ {}".format),
    "mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": f"\n{HEADER}\n , ,,\n" + "\n".join(ROWS) + "\n\n",
    "title": f"Houses sold in 2020\n\n{CLEAN}",
    "padded titles": f"Houses,,,\nBy,me,,\n,,,\n{CLEAN}",
    "second header": f"{HEADER}{''.join(ROWS[:9])}\nThe south\n{HEADER}{''.join(ROWS[9:])}",
    "padded cells": PADDED,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "index": FRAME.to_csv(),
    "totals": f"{CLEAN}3.5,90000,Total,\n",
    "spelt as missing": FRAME.to_csv(index=False, na_rep="?"),
    "letter case": CLEAN.replace("sold", "SOLD").replace("yes", "Yes", 3),
    "decomposed accents": CLEAN.replace("ö", "o\u0308", 4),
}


@pytest.mark.parametrize("name", SAME)
def test_a_variant_gives_the_same_table(name, tmp_path):
    (tmp_path / "t.csv").write_bytes(SAME[name].encode())
    assert_is_the_frame(understand(tmp_path / "t.csv"))


WHOLE_THOUSANDS = FRAME.assign(größe=1, price=FRAME["price"].map("{:,.0f}".format))


@pytest.mark.parametrize(
    ("content", "message", "cure"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8.*--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16-le"), "not UTF-8.*--encoding", {"encoding": "utf-16-le"}),
        (FRAME.to_csv(index=False, sep="^"), "one column|--separator", {"separator": "^"}),
        (CLEAN + "1,2,Köln\n", "Line 62 has 3 cells.*--skip-bad-rows", {"skip_bad_rows": True}),
        (f'{HEADER}1,2,Köln,"yes\n{"".join(ROWS)}', "line 2 has a stray", {"skip_lines": [2]}),
        (
            f"{HEADER}m,EUR,,no\n{''.join(ROWS)}",
            "line 2 holds 'm'.*--skip-lines 2",
            {"skip_lines": [2]},
        ),
        (WHOLE_THOUSANDS.to_csv(index=False), "decimals or thousands.*--decimal", None),
        (CLEAN.replace("sold", "soldd"), "Did you mean 'soldd'", None),
        (CLEAN.replace("town", "sold"), "2 columns are named 'sold'", None),
        (CLEAN + "inf,1,Köln,no\n", "line 62 holds 'inf'.*--missing=inf", None),
        (HEADER, "no rows", None),
        ("", "empty", None),
        (CLEAN.replace("yes", "no"), "'sold' is constant", None),
    ],
    ids=range(13),
)
def test_a_fault_is_named_with_its_cure(content, message, cure, tmp_path):
    path = tmp_path / "t.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match=message):
        understand(path)
    if cure:
        assert_is_the_frame(understand(path, **cure))


@pytest.mark.parametrize("target", ["4", "yes", "no", "class"])
def test_a_first_row_of_data_is_never_taken_for_the_header(target, tmp_path):
    (tmp_path / "t.data").write_text("".join(ROWS), encoding="utf-8")
    with pytest.raises(ValueError, match=r"--no-header.*--target 4"):
        understand(tmp_path / "t.data", target)
    assert_is_the_frame(understand(tmp_path / "t.data", "4", header=0))


@given(
    st.lists(st.lists(st.text('ab ,;"\né'), min_size=3, max_size=3), min_size=2, max_size=6),
    st.sampled_from(",;\t|"),
)
@example([["", "", ";"], ["", "", ";\n;"]], ",")
def test_any_cells_that_are_written_are_read(tmp_path_factory, rows, separator):
    rows = [[f"<{cell}>" for cell in row] for row in rows]
    written = io.StringIO()
    csv.writer(written, delimiter=separator).writerows([["x", "y", "z"], *rows])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(written.getvalue().encode())
    # Only where cells hold both line breaks and separators can the file have two readings.
    crowded = any("\n" in cell for row in rows for cell in row) and any(
        separator in cell for row in rows for cell in row
    )
    cells = files.read(path, Layout(quotes="csv" if crowded else None), "y").cells
    assert [list(row) for row in zip(*cells.values(), strict=True)] == rows


def test_parquet_and_npz_give_the_same_table_and_keep_embeddings_whole(rng, tmp_path):
    FRAME.set_index(rng.permutation(60)).to_parquet(tmp_path / "t.parquet")
    arrays = {name: np.array(values.tolist()) for name, values in FRAME.items()}
    np.savez(tmp_path / "t.npz", **arrays, version=3, classes=["no", "yes"])
    for name in ("t.parquet", "t.npz"):
        assert_is_the_frame(understand(tmp_path / name))
    vectors = rng.normal(size=(60, 5))
    FRAME.assign(vectors=list(vectors)).to_parquet(tmp_path / "t.parquet")
    found = understand(tmp_path / "t.parquet").features["vectors"]
    np.testing.assert_array_equal(found.values, vectors)
    FRAME.assign(vectors=[*vectors[1:], None]).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="'vectors' holds lists that are missing"):
        understand(tmp_path / "t.parquet")


def test_a_pickle_is_not_loaded_and_a_cut_file_is_named(tmp_path):
    np.savez(tmp_path / "t.npz", sold=np.array([{}] * 20))
    with pytest.raises(ValueError, match="Cannot read the array 'sold'"):
        understand(tmp_path / "t.npz")
    FRAME.to_parquet(tmp_path / "t.parquet")
    for path in (tmp_path / "t.npz", tmp_path / "t.parquet"):
        path.write_bytes(path.read_bytes()[:100])
        with pytest.raises(OSError, match="is not a whole"):
            understand(path)


def test_size_is_refused_before_the_rows_are_read(tmp_path):
    (tmp_path / "t.csv").write_text("a,sold\n" + "1,2\n" * sheet.MAX_ROWS + '3,"4\n')
    with pytest.raises(ValueError, match="5,000,001 rows; the limit"):
        understand(tmp_path / "t.csv")
