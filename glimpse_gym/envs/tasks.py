"""The numeric encodings of a task's text in the observation."""

import hashlib
import itertools
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from glimpse_gym.data import PADDING, Dataset, tokenise_text

TASK_SIZE = 64


def embed_tasks(texts: Sequence[str]) -> np.ndarray:
    """Return (texts, 64) in [-1, 1]: the mean of the hashed sign vectors of each text's words and bigrams."""
    token_ids: dict[str, int] = {}
    bags = [
        [
            token_ids.setdefault(token, len(token_ids))
            for token in (*words, *map(" ".join, itertools.pairwise(words)))
        ]
        for words in map(tokenise_text, texts)
    ]
    hashes = b"".join(hashlib.blake2b(token.encode(), digest_size=8).digest() for token in token_ids)
    signs = np.unpackbits(np.frombuffer(hashes, np.uint8)).reshape(-1, TASK_SIZE) * 2.0 - 1
    counts = np.array([len(bag) for bag in bags], np.int64)
    tokens = torch.tensor(list(itertools.chain(*bags)), dtype=torch.int64)
    sums = embedding_bag(
        tokens, torch.from_numpy(signs), torch.from_numpy(counts.cumsum() - counts), mode="sum"
    )
    return (sums.numpy() / counts.clip(1)[:, None]).astype(np.float32)


def encode_tasks(
    tasks: Sequence[str], dataset: Dataset, root: str | Path | None
) -> tuple[tuple[str, ...], np.ndarray | None]:
    """Return the vocabulary, and (tasks, words) token ids padded with 0, or None if no task has words.

    The vocabulary and the length cover all splits of `dataset`, so that a word has the same id in each.
    """
    sentences = {task: tokenise_text(task) for task in set(tasks)}
    if not any(sentences.values()):
        return (), None
    dataset_words, max_length = _build_vocabulary(dataset, root)
    vocabulary = tuple(dict.fromkeys([*dataset_words, *sorted(set().union(*sentences.values()))]))
    word_ids = {word: index for index, word in enumerate(vocabulary)}
    max_length = max(max_length, *map(len, sentences.values()))
    encoded = {
        task: [word_ids[word] for word in words] + [0] * (max_length - len(words))
        for task, words in sentences.items()
    }
    return vocabulary, np.array([encoded[task] for task in tasks], np.int64)


@lru_cache(maxsize=8)
def _build_vocabulary(dataset: Dataset, root: str | Path | None) -> tuple[tuple[str, ...], int]:
    """Return the words of all tasks in all splits, and the length of the longest task."""
    sentences = [tokenise_text(task) for task in {item.prompt for item in dataset.every_item(root)}]
    return (PADDING, *sorted(set().union(*sentences))), max(map(len, sentences), default=0)
