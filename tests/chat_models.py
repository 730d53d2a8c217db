"""Tiny image-text-to-text models with random weights, saved as directories that load by name."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["what", "is", "on", "the", "table", "cup", "red", "A", "B", "user", "assistant", "."]
LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "initializer_range": 0.5}
VISION = LAYERS | {"num_hidden_layers": 1, "image_size": 16, "patch_size": 4}
TEMPLATE = (
    "{% for message in messages %}user {% for item in message.content %}"
    "{% if item.type == 'image' %}IMAGE{% else %}{{ item.text }}{% endif %}"
    "{% endfor %}{% endfor %}{% if add_generation_prompt %} assistant{% endif %}"
)


def create_tokenizer(**special_tokens):
    tokens = ["<pad>", "<unk>", "<eos>", *WORDS, *special_tokens.values()]
    backend = Tokenizer(models.WordLevel({token: index for index, token in enumerate(tokens)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.TokenizersBackend(
        tokenizer_object=backend,
        pad_token="<pad>",
        unk_token="<unk>",
        eos_token="<eos>",
        extra_special_tokens=special_tokens,
    )


def get_text_config(tokenizer):
    sizes = {"num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 8, "vocab_size": len(tokenizer)}
    return LAYERS | sizes | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def create_idefics3():
    """SmolVLM's architecture. Its prompts share the keys and values of their images."""
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessor(
            size={"longest_edge": 64}, max_image_size={"longest_edge": 16}, do_image_splitting=True
        ),
        create_tokenizer(global_token="<global-img>"),
        image_seq_len=4,
        chat_template=TEMPLATE.replace("IMAGE", "<image>"),
    )
    config = transformers.Idefics3Config(
        vision_config=VISION,
        text_config=get_text_config(processor.tokenizer) | {"model_type": "llama"},
        image_token_id=processor.image_token_id,
        pad_token_id=0,
    )
    return transformers.Idefics3ForConditionalGeneration(config), processor


def create_qwen3_vl():
    """The number of an image's tokens depends on its size, and they have 3D positions and several layers."""
    tokenizer = create_tokenizer(
        image_token="<|image_pad|>",
        video_token="<|video_pad|>",
        vision_start_token="<|vision_start|>",
        vision_end_token="<|vision_end|>",
    )
    processor = transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 64, "longest_edge": 1024}),
        tokenizer,
        transformers.Qwen3VLVideoProcessor(),
        chat_template=TEMPLATE.replace("IMAGE", "<|vision_start|><|image_pad|><|vision_end|>"),
    )
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 16}
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    names = ("image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id")
    config = transformers.Qwen3VLConfig(
        vision_config=vision
        | {"patch_size": 4, "num_position_embeddings": 16, "deepstack_visual_indexes": [0]},
        text_config=get_text_config(tokenizer) | {"rope_parameters": rope},
        **{name: getattr(tokenizer, name) for name in names},
    )
    return transformers.Qwen3VLForConditionalGeneration(config), processor


def save_chat_model(create_model, directory):
    torch.manual_seed(0)
    model, processor = create_model()
    # A real model never generates an image's token.
    model.generation_config.suppress_tokens = list(range(len(WORDS) + 3, len(processor.tokenizer)))
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return str(directory)
