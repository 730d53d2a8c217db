"""`examples/grpo.py` with the real trainer, on a tiny Qwen3-VL with random weights."""

import json
import runpy

import torch
import transformers
from stripe_questions import write_questions
from support import ROOT
from tokenizers.pre_tokenizers import ByteLevel
from trl.chat_template_utils import qwen3_vl_chat_template

SPECIAL_TOKENS = ["<|im_start|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
ZOOM = {"name": "image_zoom_in_tool", "arguments": {"bbox_2d": [100, 200, 500, 600]}}


def save_tiny_model(directory):
    vocabulary = {character: index for index, character in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = transformers.Qwen2Tokenizer(
        vocabulary, [], eos_token="<|im_end|>", extra_special_tokens=SPECIAL_TOKENS
    )
    images = transformers.Qwen2VLImageProcessor(
        patch_size=16, size={"shortest_edge": 32**2, "longest_edge": 96**2}
    )
    processor = transformers.Qwen3VLProcessor(
        images, tokenizer, transformers.Qwen3VLVideoProcessor(), qwen3_vl_chat_template
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16}
    config = transformers.Qwen3VLConfig(
        text_config=sizes
        | {
            "vocab_size": len(tokenizer),
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "num_key_value_heads": 1,
            "head_dim": 16,
            "rope_parameters": {"rope_type": "default", "mrope_section": [4, 2, 2]},
        },
        vision_config=sizes
        | {"depth": 1, "num_heads": 1, "out_hidden_size": 16, "deepstack_visual_indexes": []},
        image_token_id=processor.image_token_id,
        video_token_id=processor.video_token_id,
        vision_start_token_id=processor.vision_start_token_id,
        vision_end_token_id=processor.vision_end_token_id,
    )
    transformers.Qwen3VLForConditionalGeneration(config).save_pretrained(directory)
    processor.save_pretrained(directory)
    return processor


def test_grpo_trainer_updates_twice_and_a_crop_reaches_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    (tmp_path / "questions").mkdir()
    processor, dataset = save_tiny_model(tmp_path / "model"), write_questions(tmp_path / "questions")
    trainer = runpy.run_path(str(ROOT / "examples" / "grpo.py"))["create_trainer"](
        str(tmp_path / "model"),
        dataset,
        output_dir=tmp_path / "out",
        num_generations=2,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=1,
        max_steps=2,
        learning_rate=0.01,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
    )
    trained_pixels, generation_pixels, crops = [], [], []

    def generate(input_ids, pixel_values, **arguments):
        """Random weights call no tool, so the replies are scripted: a zoom, and then either answer."""
        generation_pixels.append(pixel_values)
        env = trainer.environments[0]
        assert env.scene == trainer.environments[1].scene
        answers = [
            {"name": "submit_answer", "arguments": {"answer": text}} for text in ("vertical", "horizontal")
        ]
        calls = [
            f"<tool_call>\n{json.dumps(call)}\n</tool_call>"
            for call in (answers if env.glimpse_count else [ZOOM] * 2)
        ]
        if env.answer is not None:
            crops.append(processor.image_processor(env.images[1], return_tensors="pt")["pixel_values"])
            calls = ["Done."] * 2
        replies = processor.tokenizer(
            [f"{call}<|im_end|>" for call in calls], padding=True, return_tensors="pt"
        )
        return torch.cat([input_ids, replies["input_ids"]], 1)

    def record_pixels(module, arguments):
        if torch.is_grad_enabled():
            trained_pixels.append(arguments[0].detach())

    monkeypatch.setattr(trainer.model, "generate", generate)
    vision = trainer.model.model.visual.patch_embed
    vision.register_forward_pre_hook(record_pixels)
    initial_weights = vision.proj.weight.detach().clone()
    trainer.train()

    assert trainer.state.global_step == 2 and not torch.equal(vision.proj.weight, initial_weights)
    assert all(entry["reward_std"] > 0.5 for entry in trainer.state.log_history[:2])
    for step, crop in enumerate(crops):
        assert torch.equal(generation_pixels[3 * step + 1][-len(crop) :], crop)
        assert torch.equal(trained_pixels[step][-len(crop) :], crop)
    assert len(crops) == 2
