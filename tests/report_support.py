"""Results records with given values, for the tests of tables, exports and plots."""

import numpy as np

SETTINGS = {
    **{"env_id": "GlimpseImage-v0", "dataset": "my digits", "split": "test", "scenes": 100, "repeats": 1},
    **{"glimpses": 3, "reward": "Surprise", "perceiver": "Mine", "meanings": {}, "shape": [1, 28, 28]},
}


def make_intervals(mean, half_width):
    return np.stack([np.subtract(mean, half_width), np.add(mean, half_width)], -1).tolist()


def make_record(policies, half_width=0.03, paired_half_width=0.01, baseline="coverage", **settings):
    """Return a record of `policies`, which maps each name to its metrics, with intervals of equal widths."""

    def make_difference(mean, baseline_mean):
        difference = np.subtract(mean, baseline_mean)
        return {"mean": difference.tolist(), "interval": make_intervals(difference, paired_half_width)}

    policies = {name: {"return": 0.5} | metrics for name, metrics in policies.items()}
    differences = {
        name: {metric: make_difference(mean, policies[baseline][metric]) for metric, mean in metrics.items()}
        for name, metrics in policies.items()
        if baseline in policies and name != baseline
    }
    return {
        "settings": SETTINGS | settings,
        "policies": policies,
        "intervals": {
            name: {metric: make_intervals(mean, half_width) for metric, mean in metrics.items()}
            for name, metrics in policies.items()
        },
        "views": dict.fromkeys(policies, "foveated"),
        "provenance": {
            name: {"seeds": 0, "run": None, "trained_on": None, "guidance": False, "overlap": 0}
            for name in policies
        },
        "differences": {baseline: differences} if differences else {},
    }


def make_sweep_record(key="glimpses", values=(4, 2), evaluators=(0, 0), reason=None):
    """Return a sweep in which `mine` ends 5 points above `coverage` for the first value, and ties after."""
    records = []
    for index, glimpse_count in enumerate((4, 2)):
        curve = np.linspace(0.1, 0.2 * glimpse_count, glimpse_count)
        shares = (0.1 * np.arange(1, glimpse_count + 1)).tolist()
        policies = {
            name: {"accuracy": (curve + lead).tolist(), "pixel_share": shares}
            for name, lead in (("coverage", 0), ("mine", 0.05 * (index == 0)))
        }
        records.append(make_record(policies, glimpses=glimpse_count))
    sweep = {"key": key, "values": list(values), "evaluators": list(evaluators), "reason": reason}
    return records[-1] | {"sweep": sweep | {"records": records}}
