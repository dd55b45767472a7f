import numpy as np
import pytest
import torch

from sfcnn import SteerableUNet
from steercut import InputError, score
from steercut.config import HardwareConfig, PredictionConfig
from steercut.membranes import predict_membranes, predict_with_model
from steercut.model import load_model

FLOAT32 = HardwareConfig(device="cpu", precision="float32")


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return SteerableUNet((2, 2, 2), kernel_size=3, input_kernel_size=5)


@pytest.mark.parametrize("shape", [(150, 131), (7, 260)])
def test_tiles_with_the_full_halo_equal_the_whole(network, shape):
    raw = np.random.default_rng(0).integers(256, size=(2, *shape))

    def predict(**settings):
        return predict_membranes(network, raw, PredictionConfig(**settings), FLOAT32)

    assert np.abs(predict(tile_px=30, halo_px="full") - predict()).max() < 1e-4
    assert np.abs(predict(tile_px=30, halo_px=0) - predict()).max() > 1e-3


@pytest.mark.parametrize("shape", [(1, 1), (5, 33)])
def test_tiny_and_blank_sections_are_predicted(network, shape):
    membranes = predict_membranes(network, np.zeros((1, *shape), np.uint8), PredictionConfig(), FLOAT32)
    assert membranes.shape == (1, *shape)
    assert np.isfinite(membranes).all()


def test_a_trained_model_is_steady_under_tiling_depth_and_precision(model_path, phantom):
    model, (raw, labels) = load_model(model_path), phantom
    whole = predict_with_model(model, raw, PredictionConfig(), FLOAT32)
    assert np.abs(predict_with_model(model, raw, PredictionConfig(tile_px=48), FLOAT32) - whole).max() < 0.01
    assert (
        np.abs(predict_with_model(model, raw * np.uint16(257), PredictionConfig(), FLOAT32) - whole).max()
        < 1e-4
    )
    reduced = predict_with_model(model, raw, PredictionConfig(), HardwareConfig(precision="bfloat16"))
    assert 0 < np.abs(reduced - whole).mean() < 0.005
    assert score(labels, 1 - whole).v_rand > 0.85


def test_asking_for_a_missing_gpu_is_refused(network, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="sees no GPU"):
        predict_membranes(network, np.zeros((1, 4, 4)), PredictionConfig(), HardwareConfig(device="cuda"))
