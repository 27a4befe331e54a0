import math
import statistics

import pytest
import torch

from autograd_lab.book import _plots, digits


@pytest.fixture
def shown(monkeypatch):
    bundles = []
    monkeypatch.setattr(_plots, "show", bundles.append)
    return bundles


def test_the_split_is_disjoint_and_scaled(device):
    train, held_out = digits.load_digits(device)
    assert (train.shape, held_out.shape) == ((1297, 64), (500, 64))
    assert train.device.type == held_out.device.type == device.type
    assert (train.min(), train.max()) == (-1, 1)
    assert len(torch.cat([train, held_out]).unique(dim=0)) == 1797


def test_the_split_neither_reads_nor_moves_the_random_state():
    first, _ = digits.load_digits()
    state = torch.manual_seed(1).get_state()
    second, _ = digits.load_digits()
    assert torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), state)


def test_gap_matches_a_loop(device):
    a, b = torch.randn(12, 3, dtype=torch.float64, device=device).split([5, 7])

    def one_way(these, those):
        return statistics.mean(min(math.dist(x, y) for y in those.tolist()) for x in these.tolist())

    assert digits.gap(a, b) == pytest.approx((one_way(a, b) + one_way(b, a)) / 2, abs=1e-9)


def test_gap_punishes_noise_blur_and_collapse():
    train, held_out = digits.load_digits()
    noise = train[:500] + 0.5 * torch.randn(500, 64)
    for bad in (noise, train.mean(0).expand(500, 64), train[:2].repeat(250, 1)):
        assert digits.gap(bad, held_out) > 1.3 * digits.gap(train[:500], held_out)


def test_a_strip_keeps_each_image_upright():
    images = torch.rand(3, 64, requires_grad=True)
    strip = digits._strip(images)
    assert strip.shape == (8, 27)
    assert torch.equal(strip[:, 9:17], images[1].reshape(8, 8))


@pytest.mark.parametrize("names", [["real"], ["real", "fake"]])
def test_each_row_of_digits_is_shown(names, shown, device):
    digits.show_digits({name: torch.rand(20, 64, device=device) for name in names}, alt="Digits")
    (bundle,) = shown
    assert bundle["text/plain"] == "Digits"
    assert bundle["text/html"].count("<image") == 2 * len(names)  # wide, and for a phone


def test_the_plot_names_each_method_and_level(shown):
    runs = {"plain": [[4.0, 3.0], [4.2, 3.1]], "normed": [[4.1, 3.2], [4.0, 2.9]]}
    digits.plot_gaps([100, 200], runs, {"floor": 2.4}, alt="Gaps")
    (bundle,) = shown
    assert all(name in bundle["text/html"] for name in ("plain", "normed", "floor"))
