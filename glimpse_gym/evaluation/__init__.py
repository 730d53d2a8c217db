"""Evaluation of agents on identical episodes: rollouts, statistics, result tables and exports.

`__init__.pyi` lists the exported names. They load lazily, so that scoring recordings does not import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
