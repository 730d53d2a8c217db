"""PettingZoo parallel environments on the same core."""

from glimpse_gym.multi.observers import ObserversEnv as observers_env
from glimpse_gym.multi.team import TeamEnv as team_env

__all__ = ["observers_env", "team_env"]
