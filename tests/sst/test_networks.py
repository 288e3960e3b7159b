import numpy as np
import pytest

from edge_agent.errors import UserError

PUBLISHED = {
    "resnet50": [-16.3942, -10.5685, -14.3967, 3.1492, -17.3887, -7.0531],
    "densenet121": [-9.1345, -6.4362, -2.0597, -6.6035, -9.8311, -8.1235],
}
"""Class scores 0 to 5 that the networks of timm 1.0.27 give for ``pattern()``, in PyTorch."""


@pytest.fixture(scope="module")
def images():
    """Loaded late, so that collecting the tests does not load TensorFlow."""
    from edge_convert.recipes import images

    return images


def pattern():
    rows, columns, colours = np.indices((64, 96, 3))
    return (127.5 + 127.5 * np.sin(rows * columns / 97 + colours)).astype(np.float32)[None]


@pytest.mark.parametrize(
    ("name", "count"),
    [("mobilenet", 10_898_885), ("resnet50", 40_105_093), ("densenet121", 14_707_525)],
)
def test_the_papers_parameter_counts(images, name, count):
    """With the flatten head, 288 x 432 pictures and five classes, each count is the paper's."""
    kind = images.backbones.BACKBONES[name]
    network = images.networks.build_network(kind, (288, 432, 3), 5, head="flatten")
    assert network.whole.count_params() == count
    assert [type(layer).__name__ for layer in network.head.layers].count("LeakyReLU") == 2


def test_the_default_mobilenet_fits_an_edge_tpus_memory(images):
    """It caches about 7 MB of weights, which in int8 take a byte each."""
    kind = images.backbones.BACKBONES["mobilenet"]
    network = images.networks.build_network(kind, (288, 432, 3), 5, head="pooled")
    assert network.whole.count_params() < 5e6


@pytest.mark.parametrize("name", PUBLISHED)
def test_imagenet_weights(images, name):
    """With downloaded weights, a backbone computes what its publisher's code computes."""
    from safetensors.numpy import load_file

    kind = images.backbones.BACKBONES[name]
    path = images.weights.find_weights(kind, None)
    network = images.networks.build_network(kind, (64, 96, 3), 2, head="pooled")
    images.weights.load_weights(network.backbone, kind, path)
    features = np.reshape(network.trunk({"signal": pattern()}), (2, -1)).mean(axis=0)
    tensors, top = load_file(path), "fc" if name == "resnet50" else "classifier"
    scores = tensors[f"{top}.weight"] @ features + tensors[f"{top}.bias"]
    assert scores[:6] == pytest.approx(PUBLISHED[name], abs=2e-3)


def test_weights_from_a_file(images, tmp_path):
    """A Keras file is loaded; a cut file, or one of another network, is refused."""
    from safetensors.numpy import save_file

    kind, load = images.backbones.BACKBONES["mobilenet"], images.weights.load_weights
    saved, loaded = kind.build((32, 32, 3)), kind.build((64, 32, 3))
    good, cut, other = (tmp_path / name for name in ("a.weights.h5", "b.weights.h5", "c.bin"))
    saved.save_weights(good)
    load(loaded, kind, images.weights.find_weights(kind, str(good)))
    assert all(map(np.array_equal, saved.get_weights(), loaded.get_weights()))
    cut.write_bytes(good.read_bytes()[:100_000])
    save_file({"conv1.weight": np.zeros(3)}, other)
    for path in (cut, other):
        with pytest.raises(UserError, match="does not hold the weights of MobileNet"):
            load(loaded, kind, path)


def test_tiles(images):
    """A tiled network's features are those of the four quarters, for each picture of a batch."""
    kind, build = images.backbones.BACKBONES["mobilenet"], images.networks.build_network
    tiled = build(kind, (64, 96, 3), 2, head="flatten", tiled=True)
    plain = build(kind, (32, 48, 3), 2, head="flatten")
    plain.backbone.set_weights(tiled.backbone.get_weights())
    pictures = np.concatenate([pattern(), pattern()[:, ::-1]])
    quarters = pictures.reshape(2, 2, 32, 2, 48, 3).swapaxes(2, 3).reshape(8, 32, 48, 3)
    expected = np.reshape(plain.trunk({"signal": quarters}), (2, -1))
    difference = tiled.trunk({"signal": pictures}) - expected
    assert np.abs(difference).max() < 1e-3 * np.abs(expected).max()
