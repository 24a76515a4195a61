"""Device choice and the memory check, with the properties of simulated GPUs. No GPU is run."""

from dataclasses import replace

import openvino
import pytest

from ovship.engine.loading import choose_text_model
from ovship.engine.placement import Planner
from ovship.errors import OvshipError
from ovship.sizing import serving as sizing
from ovship.sizing.model import GIB

DISCRETE, INTEGRATED = openvino.properties.device.Type.DISCRETE, openvino.properties.device.Type.INTEGRATED


@pytest.fixture
def machine(monkeypatch):
    def build(host=64 * GIB, npu=False, **gpus):
        cards = {name.replace("_", "."): values for name, values in gpus.items()}

        class Core:
            available_devices = ("CPU", *cards, *["NPU"] * npu)

            def get_property(self, device, name):
                return cards[device][("DEVICE_TYPE", "GPU_DEVICE_TOTAL_MEM_SIZE").index(name)]

        monkeypatch.setattr(openvino, "Core", Core)
        monkeypatch.setattr(sizing, "available_memory", lambda: host)

    return build


@pytest.fixture(scope="module")
def smol(smol_repository):
    return choose_text_model(smol_repository, None)


@pytest.fixture
def large(smol, monkeypatch):
    """The shapes of Llama 3 8B at int8."""
    real = sizing.footprint_of_folder(smol.folder)
    footprint = replace(real, weights_bytes=8 * 10**9, cache_heads=[(8, 128)] * 64, vocabulary=128_256)
    monkeypatch.setattr(sizing, "footprint_of_folder", lambda _: footprint)
    return with_options(smol, cache_size=8)


def with_options(model, **options):
    return replace(model, graph=replace(model.graph, options={**model.graph.options, **options}))


@pytest.mark.parametrize(
    ("asked", "expected"),
    [(None, "CPU"), ("auto", "GPU.1"), ("GPU", "GPU.0"), ("gpu.1", "GPU.1"), ("NPU", "NPU"), ("AUTO:CPU,GPU", "CPU")],
)
def test_the_device_is_the_graphs_or_the_one_asked_for(asked, expected, machine, smol):
    machine(npu=True, GPU_0=(INTEGRATED, 8 * GIB), GPU_1=(DISCRETE, 16 * GIB))
    assert Planner(asked).place(smol).device == expected


def test_a_missing_device_lists_those_present(machine, smol):
    machine(GPU=(DISCRETE, GIB))
    with pytest.raises(OvshipError, match=r"on NPU, and this machine has CPU, GPU$"):
        Planner("NPU").place(smol)


def test_auto_passes_over_a_gpu_that_is_too_small(machine, large):
    machine(npu=True, GPU=(DISCRETE, 6 * GIB))
    assert Planner("AUTO").place(large).device == "CPU"


def test_the_cache_shrinks_to_fill_a_gpu(machine, large):
    machine(GPU=(DISCRETE, 12 * GIB))
    placement = Planner("GPU").place(large)
    assert 11.99 * GIB < placement.memory.needed <= 12 * GIB
    assert placement.blocks_on("GPU") * 16 == placement.cache_tokens
    machine(GPU=(DISCRETE, 24 * GIB))
    assert Planner("GPU").place(large).memory.cache == pytest.approx(8 * GIB, rel=0.001)


def test_a_model_that_cannot_fit_is_told_what_would(machine, large):
    machine(GPU=(DISCRETE, 8 * GIB))
    with pytest.raises(OvshipError, match=r"needs at least .*weights.* GPU has 8") as raised:
        Planner("GPU").place(large)
    assert "--weight-format int4 --cache-size 2" in raised.value.hint


def test_an_integrated_gpu_is_bound_by_the_containers_limit(machine, large):
    machine(host=10 * GIB, GPU=(INTEGRATED, 32 * GIB))
    assert Planner("GPU").place(large).memory.needed <= 10 * GIB


def test_models_share_a_memory_that_is_short(machine, large):
    machine(host=24 * GIB)
    planner, other = Planner(), replace(large, name="other")
    first, second = planner.place(large, [other]), planner.place(other)
    assert sizing.together([first.memory, second.memory]).needed <= 24 * GIB
    assert first.cache_tokens == pytest.approx(second.cache_tokens, rel=0.01)
    with pytest.raises(OvshipError, match="beside the other models"):
        planner.place(replace(large, name="third"))
    planner.release("other")
    assert planner.place(replace(large, name="third")).cache_tokens == second.cache_tokens


def test_the_limit_that_the_sizing_model_gives_is_enough(machine, smol):
    machine()
    roomy = Planner().place(smol)
    machine(host=sizing.serving_memory(sizing.footprint_of_folder(smol.folder), GIB).total)
    assert Planner().place(smol).cache_tokens == roomy.cache_tokens


def test_settings_follow_a_model_only_to_devices_that_know_them(machine, smol):
    machine(npu=True, GPU=(DISCRETE, 16 * GIB))
    text = '{"KV_CACHE_PRECISION": "u8", "INFERENCE_NUM_THREADS": 2, "CACHE_DIR": "/x", "extensions": ["a.so"]}'
    model = with_options(smol, plugin_config=text)
    assert Planner().place(model).settings == {"KV_CACHE_PRECISION": "u8", "INFERENCE_NUM_THREADS": "2"}
    assert Planner("GPU").place(model).settings == {"KV_CACHE_PRECISION": "u8"}
    assert Planner("NPU").place(model).settings == {}
