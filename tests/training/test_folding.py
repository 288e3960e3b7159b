import numpy as np
import pytest


@pytest.mark.parametrize(("thermometers", "least_gamma"), [(0, 0.5), (3, 0.5), (3, -0.5)])
def test_the_cnn_is_the_same_function_without_its_batch_norms(thermometers, least_gamma):
    """Folding changes no probability, and is left out where it would."""
    from edge_convert.recipes.paper import build_network, without_batch_norm

    rng = np.random.default_rng(0)
    cnn = build_network("cnn", 40, thermometers, 4)
    for layer in cnn.layers:
        if hasattr(layer, "gamma"):
            lows = least_gamma, -0.5, -0.5, 0.1
            layer.set_weights([rng.uniform(low, 1, layer.gamma.shape) for low in lows])
    inputs = {name: rng.normal(size=(8, each.shape[1])) for name, each in cnn.input.items()}
    folded = without_batch_norm(cnn)
    assert len(cnn.layers) - len(folded.layers) == (2 if least_gamma > 0 else 0)
    np.testing.assert_allclose(folded(inputs), cnn(inputs), atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "pruning", "left"),
    [(0, "fewer_first_filters", (16, 64)), (2, "fewer_second_filters", (128, 16))],
)
def test_filters_that_repeat_others_are_pruned_without_a_change(layer, pruning, left):
    """With 16 distinct filters in a convolution, the narrowest network gives the same answers."""
    from edge_convert.backend import keras
    from edge_convert.recipes import paper

    rng = np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    cnn, narrow = (
        paper.build_network("cnn", 40, 0, 4, batch_norm=False, filters=each)
        for each in ((128, 64), left)
    )
    weights = cnn.get_weights()
    *taps, count = weights[layer].shape
    copies, gains = rng.permutation(count) % 16, rng.uniform(0.5, 1, count).astype("f")
    weights[layer : layer + 2] = (
        rng.normal(size=(*shape, 16))[..., copies] * gains for shape in (taps, ())
    )
    cnn.set_weights(weights)
    seen, unseen = rng.normal(size=(2, 200, 40)).astype("f")
    narrow.set_weights(next(getattr(paper, pruning)(cnn.get_weights(), seen)))
    expected = np.asarray(cnn({"signal": unseen}))
    assert expected.std(axis=0).max() > 0.1
    np.testing.assert_allclose(narrow({"signal": unseen}), expected, atol=0.01)
