import pytest
from hypothesis import given
from hypothesis import strategies as st

from pij import clevr
from pij.clevr.questions import WORDS

EVERY_WORD = [word for words in WORDS.values() for word in words]


@given(
    st.integers(0, 99), st.lists(st.sampled_from(EVERY_WORD), min_size=1, max_size=4, unique=True)
)
def test_a_question_means_what_its_words_say_of_the_scene_graph(seed, words):
    scene = clevr.sample_scene(seed)
    true = []
    for one in scene["objects"]:
        x = one["pixel_coords"][0] / 480
        place = "left" if x < 1 / 3 else "right" if x > 2 / 3 else "middle"
        true.append(
            len({place, one["color"], one["material"], one["shape"], one["size"]} & {*words})
        )
    objects, text = clevr.properties(scene), " ".join(words)
    assert clevr.Question(text).matches(objects).tolist() == [n == len(words) for n in true]
    assert clevr.Question(text, xor=True).matches(objects).tolist() == [n % 2 == 1 for n in true]


def test_a_question_has_parts():
    question = clevr.Question("large red sphere", xor=True)
    assert question.about("shape", "size") == clevr.Question("large sphere", xor=True)
    assert question.about("material") is None


@pytest.mark.parametrize(
    ("words", "cause"), [("", "needs words"), ("pink cube", "'pink'"), ("red red", "repeats")]
)
def test_a_bad_question_is_refused(words, cause):
    with pytest.raises(ValueError, match=cause):
        clevr.Question(words)
