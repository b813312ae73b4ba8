"""Each kind of rest is put into words, and the words are tested."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from sklearn.metrics import cohen_kappa_score

import pij
from pij._discovery import describing
from pij._discovery.features import NUMBER, WORD, Term


def test_columns_give_rules_that_hold_for_rows_spelt_otherwise(plant):
    table = plant.table()
    found = pij.discover({}, "y", rest=table)
    by_column = {sentence.split()[2]: name for name, sentence in found.descriptions.items()}
    assert found.descriptions[by_column["site"]] == "1 where site is “north”; else 0."
    assert re.fullmatch(
        r"1 where age is (over|at most) (50|49\.\d+); else 0.", found.descriptions[by_column["age"]]
    )
    assert len(by_column) == 2 and found.details["found 1"].description.agreement.low > 0.95
    new = pd.DataFrame({"Height": 1.0, "SITE": ["NORTH", "west", None], "age": ["70", "20", "NA"]})
    values = found.assign(new)
    assert values[by_column["site"]].tolist() == [1, 0, 0]
    assert values[by_column["age"]][0] == found.concepts[by_column["age"]][table.age.argmax()]
    with pytest.raises(ValueError, match="no column 'age'"):
        found.assign(new[["Height", "SITE"]])


@pytest.mark.parametrize(
    ("needs", "said"),
    [
        (lambda age: np.isnan(age), "1 where age is missing; else 0."),
        (lambda age: ~(age > 20), "1 where age is missing or at most 20; else 0."),
        (lambda age: age <= 20, "1 where age is at most 20; else 0."),
    ],
)
def test_a_missing_number_is_said_to_be_so(needs, said, plant):
    age = np.where(plant.flag(0.1), np.nan, plant.rng.integers(80, size=plant.rows))
    c = plant.flag()
    found = pij.discover({"c": c}, needs(age) ^ c, rest=pd.DataFrame({"age": age}))
    assert found.descriptions == {"found 1": said}
    np.testing.assert_equal(found.assign({"age": age})["found 1"], needs(age))


def test_a_column_that_goes_with_the_one_found_is_named_as_its_rival(plant):
    table = plant.table().assign(town=lambda t: t.site.str.upper())
    warnings = pij.discover({}, "y", rest=table).warnings
    (doubt,) = (doubt for doubt in warnings if doubt.code == "inseparable")
    assert "'town'" in doubt.message or "'site'" in doubt.message


def test_a_word_is_found_with_no_encoder_and_assigned_in_any_case(plant):
    has, c = plant.flag(0.2), plant.flag()
    found = pij.discover(
        {"c": c}, plant.noisy(has ^ c), rest=plant.texts(zebra=has), encoder="none"
    )
    assert found.descriptions == {"found 1": "1 where the text has “zebra”; else 0."}
    assert found.assign(["A ZEBRA.", "zebras", None])["found 1"].tolist() == [1, 0, 0]
    examples = found.details["found 1"].examples
    assert all(("zebra" in one.text) == one.value and found.held_out[one.row] for one in examples)


def test_a_description_is_scored_against_the_concept_and_the_target(plant):
    """One word marks the factor in only 70% of its rows."""
    a, c = plant.flag(), plant.flag()
    marked = a & plant.flag(0.7)
    found = pij.discover({"c": c}, a ^ c, rest=plant.embedded(a), describe=plant.texts(cat=marked))
    description, held = found.details["found 1"].description, found.held_out
    assert "“cat”" in description.sentence
    assert description.agreement.value == pytest.approx(cohen_kappa_score(a[held], marked[held]))
    truth = pij.information.mutual_information([[0.5, 0], [0.15, 0.35]])
    assert description.removes["target"].low < truth < description.removes["target"].high < 0.45


def test_words_that_fit_only_the_search_rows_do_not_pass(plant):
    a, test = plant.flag(), plant.flag(0.4) == 1
    words = plant.texts(cat=np.where(test, plant.flag(), a))
    found = pij.discover({}, plant.noisy(a, 0.2), rest=plant.embedded(a), describe=words, test=test)
    assert found.descriptions["found 1"] == "No short rule reproduces it."
    assert "undescribed" in {doubt.code for doubt in found.warnings}


def test_candidates_are_matched_where_they_have_a_label(plant):
    a, c = plant.flag(0.3), plant.flag()
    right = pd.Series(np.where(a, "metal", "rubber")).mask(plant.flag(0.7) == 1)
    offered = {"near": plant.noisy(a, 0.2), "material": right, "age": plant.rng.normal(size=len(a))}
    found = pij.discover({"c": c}, a ^ c, rest=plant.embedded(a, c), candidates=offered)
    matches = found.details["found 1"].matches
    assert [*matches][:2] == ["material", "near"] and matches["near"].agreement.high < 0.7
    assert found.descriptions["found 1"] == "1 where material is “metal”; else 0."
    shine = np.where(right.isna(), np.nan, 5 * a + plant.rng.random(len(a)))
    found = pij.discover({"c": c}, a ^ c, rest=plant.embedded(a, c), candidates={"shine": shine})
    assert re.fullmatch(r"1 where shine is over [1-4]; else 0.", found.descriptions["found 1"])


@pytest.mark.parametrize("form", ["channels first", "pillow"])
def test_a_patch_and_a_tint_are_named(form, planter, rng):
    plant = planter(rng, 600)
    patch, tint, c = plant.flag(0.3), plant.flag(0.3), plant.flag()
    images = rng.integers(100, size=(600, 16, 16, 1), dtype=np.uint8).repeat(3, axis=-1)
    images[tint == 1, ..., 2] += 40
    images[patch == 1, 12:, :4] += 110
    rest = np.moveaxis(images, -1, 1) if form != "pillow" else [*map(Image.fromarray, images)]
    found = pij.discover({"c": c}, {"p": patch ^ c, "t": tint & c}, rest=rest, encoder="none")
    assert (
        "brightness of the bottom left (rows 12 to 15, columns 0 to 3)"
        in found.descriptions["found 1"]
    )
    assert "blueness" in found.descriptions["found 2"]
    np.testing.assert_equal(found.assign(rest[:50]), {"found 1": patch[:50], "found 2": tint[:50]})
    assert {"missing", "examples 1", "examples 2"} == {*found.figures()}
    with pytest.raises(ValueError, match="another scale"):
        found.assign(images / 255)


def test_your_own_encoder_gets_the_texts_and_is_asked_for_after_loading(plant, tmp_path):
    a, c = plant.flag(), plant.flag()
    texts = [f"text number {row}" for row in range(len(a))]
    vectors = dict(zip(texts, plant.embedded(a), strict=True))

    def encoder(batch):
        return torch.tensor(np.array([vectors[text] for text in batch]))

    found = pij.discover({"c": c}, a ^ c, rest=texts, encoder=encoder)
    assert abs(np.corrcoef(found.concepts["found 1"], a)[0, 1]) > 0.99
    pij.save(found, tmp_path)
    with pytest.raises(ValueError, match="your own encoder"):
        pij.load(tmp_path).assign(texts)
    with pytest.raises(ValueError, match="same encoder"):
        found.assign(texts, encoder=lambda batch: np.zeros((len(batch), 3)))
    np.testing.assert_equal(pij.load(tmp_path).assign(texts, encoder=encoder), found.concepts)


def test_a_transformer_encodes_texts_and_its_layer_can_be_searched(tiny, tmp_path):
    import transformers

    folder, concepts, texts = tiny
    named, y = {"pet": concepts["pet"]}, (concepts["mood"] == "good") ^ (concepts["pet"] == "cat")
    long = [*texts()[:-1], texts()[-1] + " very" * 20]
    found = pij.discover(named, y, rest=long, encoder=folder / "bert")
    assert re.search("“(good|bad)”", found.descriptions["found 1"])
    assert "long_texts" in {doubt.code for doubt in found.warnings}
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "gpt").eval()
    found = pij.discover(named, y, rest=texts(), model=model, layer="transformer.wte")
    assert re.search("“(good|bad)”", found.descriptions["found 1"])
    pij.save(found, tmp_path)
    with pytest.raises(ValueError, match="Pass model="):
        pij.load(tmp_path).assign(texts())
    np.testing.assert_equal(pij.load(tmp_path).assign(texts(), model=model), found.concepts)


def test_a_layer_offers_only_what_it_holds(plant):
    a, b, c = (plant.flag() for _ in range(3))
    x = np.c_[a, b] + 0.05 * plant.rng.normal(size=(len(a), 2))
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 4)).eval()
    with torch.no_grad():
        model[0].weight[:] = torch.tensor([1.0, 0.0])
    found = pij.discover({"c": c}, {"a": a ^ c, "b": b ^ c}, rest=x, model=model, layer="0")
    assert len(found.concepts) == 1 and "rest[0]" in found.descriptions["found 1"]
    assert found.missing["b"].value < 0.02 < 0.6 < found.missing["a"].value
    with pytest.raises(ValueError, match="no layer 'first'"):
        pij.discover({}, a, rest=x, model=model, layer="first")


def test_a_vision_transformer_encodes_images(tmp_path, rng):
    import transformers

    from pij._models.encoders import Encoder

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 56}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(tmp_path)
    transformers.BitImageProcessorPil().save_pretrained(tmp_path)
    images = rng.integers(256, size=(1, 20, 40, 3), dtype=np.uint8).repeat(3, axis=0)
    images[2, 0, 0] = 255 - images[2, 0, 0]  # A corner, which a crop would lose.
    same, again, other = Encoder(str(tmp_path), takes_texts=False)(images)
    assert np.allclose(same, again, atol=1e-6) and not np.allclose(same, other, atol=1e-5)
    with pytest.raises(ValueError, match="no plain encoder of texts"):
        Encoder(str(tmp_path), takes_texts=True)


def photographs(rng, count):
    """Random blobs of every brightness and contrast, with a little grain."""
    images = gaussian_filter(rng.normal(size=(count, 32, 32, 3)), (0, 2, 2, 0))
    images += 0.05 * rng.normal(size=images.shape)
    images = images * rng.uniform(60, 200, (count, 1, 1, 1)) + rng.uniform(
        90, 160, (count, 1, 1, 3)
    )
    return images.clip(0, 255).astype(np.uint8)


def compressed(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=8)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize(
    ("damage", "words"),
    [(lambda image: gaussian_filter(image, (1, 1, 0)), "blurred"), (compressed, "JPEG")],
)
def test_damage_is_described_as_what_it_is(damage, words, rng):
    images, has = photographs(rng, 600), rng.random(600) < 0.4
    images[has] = [*map(damage, images[has])]
    found = pij.discover({}, has ^ (rng.random(600) < 0.1), rest=images, encoder="none")
    (sentence,) = found.descriptions.values()
    assert words in sentence and "rows" not in sentence


@pytest.mark.parametrize("form", [list, pd.Series, lambda paths: pd.DataFrame({"file": paths})])
def test_paths_are_opened_and_never_read_as_words(form, rng, tmp_path):
    dark, paths = rng.random(200) < 0.5, []
    for row, image in enumerate(photographs(rng, 200)):
        paths.append(tmp_path / f"a {'dog' if dark[row] else 'cat'} {row}.png")
        Image.fromarray(image // (1 + 3 * dark[row]).astype(np.uint8)).resize(
            (32, 20 + row % 9)
        ).save(paths[-1])
    found = pij.discover({}, dark, rest=form([*map(str, paths)]), encoder="none")
    assert "brightness" in found.descriptions["found 1"] and "dog" not in repr(found)
    np.testing.assert_equal(found.assign(form(paths[5:]))["found 1"], found.concepts["found 1"][5:])
    with pytest.raises(ValueError, match="paths of images, but row 7 has none"):
        pij.discover({}, dark, rest=form([*map(str, paths[:7]), None, *map(str, paths[8:])]))
    paths[3].unlink()
    with pytest.raises(OSError, match=r"3\.png' cannot be read"):
        pij.discover({}, dark, rest=form(paths), encoder="none")


def test_flat_rows_of_a_square_width_are_no_pictures(plant):
    a = plant.flag()
    found = pij.discover({}, plant.noisy(a), rest=abs(plant.embedded(a, width=64)).clip(0, 1))
    assert "images" not in found.columns["rest"] and [*found.figures()] == ["missing"]


@pytest.mark.parametrize(
    "word", ["वापसी", "திரும்ப", "مُرْتَجَع", "می\u200cروم", "cafe\u0301s", "возврат"]
)
def test_a_word_is_whole_in_any_script(word, plant):
    has = plant.flag(0.3)
    found = pij.discover({}, plant.noisy(has, 0.2), rest=plant.texts(**{word: has}), encoder="none")
    assert found.descriptions == {"found 1": f"1 where the text has “{word}”; else 0."}


def test_texts_without_spaces_are_refused_or_warned_of(plant):
    a = plant.flag()
    texts = ["".join(plant.rng.choice([*"的一是不了人我在有他这中大来上"], 12)) for _ in a]
    with pytest.raises(ValueError, match="no spaces between its words"):
        pij.discover({}, a, rest=texts, encoder="none")
    found = pij.discover({}, plant.noisy(a), rest=plant.embedded(a), describe=texts)
    assert len(found.concepts) == 1 and "no_spaces" in {doubt.code for doubt in found.warnings}


def test_a_poor_description_gives_way_to_examples(plant):
    a = plant.flag(0.3)
    texts = plant.texts(horror=a & plant.flag(0.25))
    found = pij.discover({}, plant.noisy(a, 0.2), rest=plant.embedded(a), describe=texts)
    assert found.descriptions == {"found 1": "No short rule reproduces it."}
    assert 0.2 < found.details["found 1"].description.agreement.value < 0.5
    assert all(e.text in repr(found) for e in found.details["found 1"].examples if e.value)


def test_no_clause_is_mostly_false_on_the_held_out_rows(plant):
    """One word is right throughout. The other is right only where the rule was chosen."""
    a, test, first = plant.flag(0.4), plant.flag(0.4) == 1, plant.flag(0.85)
    texts = plant.texts(
        cat=a & first, dog=np.where(test, (1 - a) & plant.flag(0.1), a & (1 - first))
    )
    found = pij.discover({}, plant.noisy(a, 0.2), rest=plant.embedded(a), describe=texts, test=test)
    assert found.details["found 1"].description.agreement.value > 0.6
    assert "dog" not in found.descriptions["found 1"]


@given(st.integers(0, 10**6))
def test_each_clause_is_mostly_true_by_itself(seed):
    rng = np.random.default_rng(seed)
    x = (rng.random((300, 8)) < 0.3).astype(np.float32)
    labels = np.argmax(x @ rng.normal(size=(8, 3)) + 0.3 * rng.normal(size=(300, 3)), axis=1)
    terms = [Term(i, WORD, "rest", f"w{i}") for i in range(8)]
    for value, conditions in describing.learn(x, terms, labels):
        covered = np.all([x[:, one.term.place] == one.above for one in conditions], axis=0)
        assert np.mean(labels[covered] == value) > 0.5


def test_the_headline_quotes_a_concept_that_has_a_rule(plant):
    a, b = plant.flag(), plant.flag()
    y = 3 * a + b + 0.3 * plant.rng.normal(size=plant.rows)
    found = pij.discover(
        {},
        {"y": y, "a": plant.noisy(a, 0.3)},
        rest=plant.embedded(a, b),
        describe=plant.texts(cat=b),
    )
    assert found.descriptions["found 1"] == "No short rule reproduces it."
    assert found.finding.endswith("“a”, such as whether the text has “cat”.")


@pytest.mark.long
def test_a_phrase_describes_images(rng):
    pytest.importorskip("sentencepiece")
    images, round_ = [], rng.random(120) < 0.4
    for is_round in round_:
        images.append(Image.new("RGB", (64, 64), "white"))
        draw, (x, y) = ImageDraw.Draw(images[-1]), rng.integers(2, 30, 2).tolist()
        (draw.ellipse if is_round else draw.rectangle)((x, y, x + 30, y + 30), "black")
    phrases, rest = (
        ["a dog", "a black circle", "a forest"],
        round_[:, None] + 0.1 * rng.normal(size=(120, 9)),
    )
    found = pij.discover({}, round_, rest=rest, describe=images, phrases=phrases)
    assert "1 where the match with “a black circle” is over" in found.descriptions["found 1"]


@given(st.integers(0, 10**6), st.integers(-5, 5), st.sampled_from([0.0, -3.0, 1e6]))
def test_a_printed_rule_is_the_rule(seed, power, offset):
    rng, scale = np.random.default_rng(seed), 10.0**power
    plain = rng.normal(size=(300, 2))
    raw, labels = (plain + offset) * scale, ((plain[:, 0] > 0.3) & (plain[:, 1] < 0.5)).astype(int)
    terms = [Term(i, NUMBER, name, name, offset * scale, scale) for i, name in enumerate("ab")]
    x = plain.astype(np.float32)
    rule = describing.learn(x, terms, labels)
    value, condition, otherwise = re.fullmatch(
        r"(\d) where (.*); else (\d)", describing.sentence(rule)[:-1]
    ).groups()
    condition = condition.replace("is over", ">").replace("is at most", "<=").replace(", or", " or")
    by_hand = [int(value if eval(condition, {"a": a, "b": b}) else otherwise) for a, b in raw]
    assert by_hand == describing.read(rule, x).tolist()
    assert np.mean(by_hand == labels) > 0.97


@given(st.integers(0, 10**6))
def test_a_rule_cut_at_the_median_says_where_the_missing_cells_go(seed):
    from pij._discovery.blocks import Numbers
    from pij._discovery.features import Condition
    from pij._inputs.column import Column

    ages = np.r_[np.random.default_rng(seed).integers(1, 80, 101), np.nan]
    block = Numbers.fit(Column("age", ages, ""))
    values = block.values(ages).astype(np.float32)
    for term in block.terms():
        condition = Condition(term, float(np.nanmedian(ages)))
        assert ("missing" in str(condition)) == condition.holds(values)[-1]
