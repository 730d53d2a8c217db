import pytest
from data.builders import load_gaze_set

from glimpse_gym.data.frames import open_image
from glimpse_gym.data.guidance import guidance_map, load_guidance_maps, owlvit


def test_owlvit_finds_a_named_shape():
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip("transformers")
    file_names = ("model.safetensors", "preprocessor_config.json", "tokenizer_config.json")
    if not all(isinstance(hub.try_to_load_from_cache(owlvit.MODEL, name), str) for name in file_names):
        pytest.skip("OWL-ViT has not been downloaded")
    data = load_gaze_set("shapes-search", item_count=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
        heatmap = guidance_map(open_image(data.items[0].picture), data.items[0].task, "owlvit")
    assert load_guidance_maps(data, "boxes")[0].ravel()[heatmap.argmax()] > 0.5
