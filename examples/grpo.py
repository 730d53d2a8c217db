"""Train a vision-language model to zoom on documents, with TRL's GRPO.

pip install trl
python examples/grpo.py [MODEL]

The model's chat template must keep the images of tool messages, as Qwen3-VL's does.
"""

import sys

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from glimpse_gym import ToolEnv

DEFAULT_MODEL = "Qwen/Qwen3-VL-2B-Instruct"


def create_trainer(model=DEFAULT_MODEL, dataset="docvqa", **settings):
    world = ToolEnv("GlimpseVQA-v0", dataset=dataset, glimpses=2, glimpse_cost=0.02).world

    def create_env():
        # Qwen3-VL gives boxes from 0 to 1000. Seeing the evidence is rewarded long before reading it is.
        return ToolEnv(world, coordinates="thousand", reward={"answer": 1.0, "evidence_seen": 0.3})

    # TRL passes each row to `reset`, which supplies the overview and the question. A group shares one row.
    rows = Dataset.from_dict({"scene": range(len(world))})
    defaults = {
        "output_dir": "runs/grpo",
        "num_generations": 8,
        "per_device_train_batch_size": 8,
        "gradient_accumulation_steps": 4,
        "learning_rate": 1e-6,
        "max_completion_length": 768,  # which includes the tokens of the zooms' images
        "max_tool_calling_iterations": world.glimpses + 1,
        "logging_steps": 1,
    }
    return GRPOTrainer(
        model, args=GRPOConfig(**defaults | settings), train_dataset=rows, environment_factory=create_env
    )


if __name__ == "__main__":
    trainer = create_trainer(*sys.argv[1:2])
    trainer.train()
    trainer.save_model()
