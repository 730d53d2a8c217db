"""The provenance of a comparison covers all of its policies."""

import itertools

from support import MeanImage, make_small_dataset

from glimpse_agents import compare

VQA = "GlimpseVQA-v0"


def test_perceiver_is_guided_if_it_read_the_guidance_for_any_policy():
    call_counter = itertools.count()

    class InitiallyGuided(MeanImage):
        def observe(self, observation):
            super().observe(observation)
            if not next(call_counter):
                self.guidance = observation["guidance"]

    arguments = {"dataset": make_small_dataset(VQA, 2), "guidance": "boxes", "glimpses": 2, "repeats": 1}
    comparison = compare({"first": "random", "Best": "oracle"}, VQA, perceiver=InitiallyGuided, **arguments)
    assert comparison.provenance["perceiver"]["guidance"]
    assert comparison.provenance["Best"]["builtin"] == "oracle"
    assert comparison.provenance["Best"]["privileged"]
