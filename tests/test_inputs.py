"""Files, configs and models: what is accepted, and what the message says otherwise."""

import json

import numpy as np
import pytest
import tifffile
from safetensors.numpy import save_file

from conftest import SMALL_RUN, real, write_stack
from steercut import InputError, checks
from steercut.config import parse_config
from steercut.files import whole_or_not_at_all
from steercut.model import Model, load_model
from steercut.volumes import read_volume, write_volume
from steercut.workflow.launch import find_config
from steercut.workflow.plan import Plan

STACK = np.random.default_rng(0).integers(256, size=(3, 20, 30), dtype=np.uint8)


def write_page_by_page(path, **options):
    for section in STACK:
        tifffile.imwrite(path, section, append=True, **options)


WRITERS = {
    "plain": lambda path: write_stack(path, STACK),
    "imagej": lambda path: tifffile.imwrite(path, STACK, imagej=True),
    "ome": lambda path: tifffile.imwrite(path, STACK, ome=True, photometric="minisblack"),
    "lzw bigtiff": lambda path: tifffile.imwrite(
        path, STACK, bigtiff=True, compression="lzw", photometric="minisblack"
    ),
    "grey as rgb": lambda path: tifffile.imwrite(path, np.stack([STACK] * 3, axis=-1), photometric="rgb"),
    "appended": write_page_by_page,
    "bare pages": lambda path: write_page_by_page(path, metadata=None),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_tiff_is_read_whole_or_refused_wherever_it_is_cut(tmp_path, kind):
    path = tmp_path / "stäck 1.TIF"
    WRITERS[kind](path)
    np.testing.assert_array_equal(read_volume(path), STACK)
    content = path.read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        try:
            np.testing.assert_array_equal(read_volume(path), STACK, err_msg=f"cut at {length}")
        except InputError as error:
            assert str(path) in str(error)


def test_tiffs_of_other_programs_are_read():
    shapes = {
        "imagej-3d-calibrated.tif": (5, 16, 16),
        "z-series.ome.tif": (5, 167, 439),
        "uint16-bigendian-deflate.tif": (1, 64, 64),
    }
    assert {name: read_volume(real(f"formats/{name}")).shape for name in shapes} == shapes


def test_colour_channels_and_mixed_sizes_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "colour.tif", np.moveaxis(STACK, 0, -1), photometric="rgb")
    tifffile.imwrite(tmp_path / "channels.tif", np.stack([STACK] * 2, axis=1), imagej=True)
    tifffile.imwrite(write_stack(tmp_path / "mixed.tif", STACK), STACK[0, :5], append=True)
    for name, message in [("colour", "in colour"), ("channels", "one channel"), ("mixed", "differ in size")]:
        with pytest.raises(InputError, match=message):
            read_volume(tmp_path / f"{name}.tif")


def test_results_keep_their_values_and_voxel_size(tmp_path):
    ids = STACK.astype(np.uint32) + 2**31
    write_volume(tmp_path / "ids.tif", ids, (50, 4, 5))
    write_volume(tmp_path / "map.tif", np.float32(STACK), (50, 4, 5))
    with tifffile.TiffFile(tmp_path / "ids.tif") as ome, tifffile.TiffFile(tmp_path / "map.tif") as imagej:
        np.testing.assert_array_equal(ome.asarray(), ids)
        assert 'PhysicalSizeX="5"' in ome.ome_metadata
        assert (imagej.imagej_metadata["spacing"], imagej.pages[0].resolution) == (50, (0.2, 0.25))
        assert (len(imagej.pages), imagej.is_bigtiff) == (3, False)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="full"), whole_or_not_at_all(tmp_path / "a") as partial:
        partial.write_text("half")
        raise OSError("full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


@pytest.mark.parametrize(
    ("check", "array", "message"),
    [
        (checks.membrane_mask, STACK * 0, "one class"),
        (checks.membrane_mask, STACK * 0 + 255, "one class"),
        (checks.membrane_mask, STACK // 64, "more than two values"),
        (checks.membrane_mask, STACK > 200, "Invert"),
        (checks.membrane_mask, (STACK > 9) * np.array([1, 0, 1])[:, None, None], "section 1"),
        (checks.checked_raw, STACK * np.nan, "NaN"),
        (checks.checked_raw, STACK[None], "grey values as"),
        (checks.membrane_probabilities, STACK * 1.0, "from 0 to 1"),
        (checks.membrane_probabilities, STACK > 50, "Invert"),
    ],
)
def test_bad_arrays_are_named(check, array, message):
    with pytest.raises(InputError, match=f"^a.tif: .*{message}"):
        check(array, "a.tif")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"multicut": {"bais": 0.4}}, "multicut: unknown key 'bais'; did you mean 'bias'"),
        ({"traning": {}}, "did you mean 'training'"),
        ({"multicut": {"bias": 1}}, "multicut.bias: Input should be less than 1"),
        ({"split": {"network": [0, 20]}}, "network and forests share sections"),
        ({"split": {"network": [5, 0]}}, "first section, then the last"),
        ({"split": {"forests": [20, 20]}}, "two sections or more"),
        ({"output": "a{b}"}, "braces"),
        ({"model": "m"}, "exactly one of"),
        ({"data_folder": "d"}, "with dataset: isbi2012"),
        ({"dataset": None, "model": "m"}, "nothing to segment"),
        ({"dataset": None, "model": "m", "volumes": {"a": {"raw": "a"}}}, "the model fixes forests, network"),
        ({"volumes": {"test": {"raw": "a"}}}, "'test' is in use"),
        ({"volumes": {"a": {"raw": "x.tif", "labels": "."}}}, r"x.tif: no such file.*\n.*: this is a folder"),
    ],
)
def test_bad_configs_are_explained(changes, message):
    with pytest.raises(InputError, match=message):
        Plan(parse_config(SMALL_RUN | changes, "a.yaml"))


def test_numbers_may_be_text_as_the_command_line_gives_them():
    config = parse_config(
        SMALL_RUN | {"network": {"kernel_size": "7"}, "training": {"learning_rate": "5e-2"}}, "a"
    )
    assert (config.network.kernel_size, config.training.learning_rate) == (7, 0.05)


def test_an_empty_heading_means_the_defaults():
    assert parse_config(SMALL_RUN | {"multicut": None, "train": None}, "a") == parse_config(SMALL_RUN, "a")


def test_a_result_may_not_replace_an_input(tmp_path):
    (tmp_path / "a").mkdir()
    volumes = {"a": {"raw": write_stack(tmp_path / "a" / "membranes.tif", STACK)}}
    with pytest.raises(InputError, match="would replace this input"):
        Plan(parse_config(SMALL_RUN | {"output": tmp_path, "volumes": volumes}, "a.yaml"))


@pytest.mark.parametrize(
    ("text", "message"), [(None, "one of demo, isbi2012"), ("a: [", "not YAML"), ("", "no settings")]
)
def test_unreadable_configs_are_explained(tmp_path, text, message):
    if text is not None:
        (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        find_config(str(tmp_path / "a.yaml"))


def test_unusable_models_are_explained(model_path, tmp_path):
    model, path = load_model(model_path), tmp_path / "m"
    path.write_bytes(model_path.read_bytes()[:-100])
    with pytest.raises(InputError, match="not a steercut model"):
        load_model(path)
    save_file(model.arrays, path, {"steercut": json.dumps({"format_version": 2})})
    with pytest.raises(InputError, match="Upgrade steercut"):
        load_model(path)
    with pytest.raises(InputError, match="no forests"):
        _ = load_model(model_path.parent / "work" / "network.safetensors").forests
    with pytest.raises(InputError, match="damaged"):
        _ = Model(model.header, model.arrays | {"z/children": model.arrays["z/children"] * 2}).forests
    with pytest.raises(InputError, match="trained at"):
        model.check_voxel_size((50, 8, 8))
