"""The errors of loading a pretrained model. No request leaves the process."""

import httpx2
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http

from glimpse_agents.pretrained import create_timm_model
from glimpse_gym.data.hub import load_from_hub
from glimpse_gym.errors import GlimpseError


def load_with_timm(name):
    return create_timm_model(f"hf-hub:{name}", True)


def load_with_transformers(name):
    pytest.importorskip("transformers")
    return load_from_hub(name, "ViTMAEForPreTraining", "")


@pytest.fixture(autouse=True)
def hub_response(monkeypatch, tmp_path):
    """The arguments of the response that a mock of the hub gives to every request."""
    response = {"status_code": 404, "headers": {"X-Error-Code": "RepoNotFound"}}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(**response))
    monkeypatch.setattr(_http, "_GLOBAL_CLIENT", httpx2.Client(transport=transport))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    return response


@pytest.mark.parametrize("load_model", [load_with_timm, load_with_transformers])
@pytest.mark.parametrize(
    ("status_code", "error_code", "message"),
    [(404, "RepoNotFound", "no such public model"), (401, "GatedRepo", "gated"), (403, "", "HTTP 403")],
)
def test_error_names_the_answer_of_the_hub(hub_response, load_model, status_code, error_code, message):
    hub_response.update(status_code=status_code, headers={"X-Error-Code": error_code})
    with pytest.raises(GlimpseError, match=f"owner/model: .*{message}"):
        load_model("owner/model")


def test_offline_mode_is_named(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(GlimpseError, match=r"neither a directory nor in the .* cache.*HF_HUB_OFFLINE"):
        load_with_transformers("owner/model")


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "no such directory"), ("", r"no file named model\.safetensors"), ("a.bin", "is a file")],
)
def test_invalid_local_model_is_not_a_network_error(tmp_path, name, message):
    (tmp_path / "a.bin").touch()
    with pytest.raises(GlimpseError, match=message):
        load_with_transformers(str(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18.a1_in1", r"no pretrained weights named 'resnet18\.a1_in1'.* resnet18\.a1_in1k"),
        ("local-dir:missing", r"not found: missing/config\.json"),
    ],
)
def test_invalid_timm_name_is_not_a_network_error(name, message):
    with pytest.raises(GlimpseError, match=message):
        create_timm_model(name, True)
