"""JAX's 64-bit mode. `test_saved_results.py` also runs a whole process in it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pij


def test_the_loop_gives_the_same_numbers(known, reading, world, briefly):
    with jax.enable_x64(True):
        wide = pij.learn(pij.start([0, 3]), "shape", world.x, world.shape, steps=300)
        wide = pij.split(wide, world.x, steps=700)
        again = pij.interpret(wide, world.x, (world.shape % 2) ^ world.bright, **briefly)
        assert jnp.zeros(1).dtype == np.float64
    jax.tree.map(np.testing.assert_array_equal, wide, known)
    assert again.to_dict() == reading.to_dict()


@pytest.mark.xdist_group("test_pixels")
def test_a_scene_is_drawn_and_segmented_alike():
    def drawn():
        image = pij.clevr.render(pij.clevr.sample_scene(0))
        return image, pij.clevr.segment(image)

    with jax.enable_x64(True):
        wide = drawn()
    np.testing.assert_equal(wide, drawn())


@pytest.mark.parametrize("method", ["input_x_gradient", "integrated_gradients", "deeplift"])
def test_attributions_keep_the_users_64_bits(method, rng):
    x, weights = rng.normal(size=(8, 3)), rng.normal(size=(3, 2))
    with jax.enable_x64(True):
        found = pij.infoexplain.attribute(lambda x: x @ weights, x, method, batch_size=2)
    np.testing.assert_allclose(found, x * weights[:, 1], rtol=1e-12)
