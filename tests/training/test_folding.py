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
