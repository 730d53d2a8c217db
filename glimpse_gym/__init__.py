"""Gymnasium environments in which an agent chooses where to look.

Importing the package registers the six ids and does not import torch. `__init__.pyi` lists the public names,
each of which is imported when it is first used.
"""

import gymnasium
import lazy_loader

__version__ = "0.3.0.dev0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

for _id, _module in {
    "GlimpseImage-v0": "image",
    "GlimpseViewGrid-v0": "view_grid",
    "GlimpseStreet-v0": "street",
    "GlimpseVQA-v0": "vqa",
    "GlimpseSearch-v0": "search",
    "GlimpseFreeView-v0": "free_view",
}.items():
    _entry_point = f"glimpse_gym.envs.{_module}:entry_point"
    # The core already raises if `step` is called before `reset`.
    gymnasium.register(_id, _entry_point, vector_entry_point=_entry_point, order_enforce=False)
