"""Questions without gaze: a user's directory as a data set, from its splits to its scores."""

import base64

import gymnasium as gym
import numpy as np
import pytest
from data.builders import save_noise
from PIL import Image

import glimpse_gym
from glimpse_agents import compare
from glimpse_gym.data.catalog import find_dataset
from glimpse_gym.errors import GlimpseError

VQA = "GlimpseVQA-v0"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("questions")
    (root / "images").mkdir()
    for index in range(20):
        pixels = np.random.default_rng(index).integers(0, 256, (42, 56), np.uint8)
        Image.fromarray(pixels).save(root / "images" / f"{index}.png")
    rows = [f"{index}.png,How many cups?,Two\n{index}.png,What is it?,a Table." for index in range(20)]
    (root / "questions.csv").write_text("\n".join(["image,question,answer", *rows]), "utf-8")
    return root


def test_questions_are_split_by_image(directory):
    dataset = find_dataset(VQA, directory)
    names = [{item.name for item in dataset.load(split).items} for split in ("train", "validation", "test")]
    assert all(names)
    assert sum(map(len, names)) == len(set.union(*names)) == 20
    assert dataset.load("test").answers == ("2", "table")


def test_observation_contains_the_question_tokens(directory):
    env = gym.make(VQA, dataset=directory)
    observation, info = env.reset(seed=0, options={"scene": 1})
    words = [env.unwrapped.world.vocabulary[token] for token in observation["question"]]
    assert (info["task"], words) == ("What is it?", ["what", "is", "it"])


def test_images_keep_their_size_unless_a_frame_size_is_passed(directory):
    assert gym.make(VQA, dataset=directory).reset(seed=0)[0]["size"].tolist() == [56, 42]
    env = gym.make(VQA, dataset=directory, frame_size=(320, 240))
    assert "size" not in env.reset(seed=0)[0]
    assert env.step(np.array([0, 0]))[1] != 0


def test_base64_image_is_seen_at_its_own_size(tmp_path):
    path = save_noise(tmp_path / "a.png", (256, 100), orientation=6)
    cell = base64.b64encode(path.read_bytes()).decode()
    (tmp_path / "Bench.tsv").write_text(f"index\timage\tquestion\tanswer\n0\t{cell}\tWhy?\tno", "utf-8")
    glimpse = gym.make(VQA, dataset=tmp_path / "Bench.tsv").reset(seed=0)[0]["glimpse"]
    expected = np.rot90(np.asarray(Image.open(path)), -1).transpose(2, 0, 1)
    assert np.array_equal(np.rint(255 * glimpse[:, :, :100]), expected)


class AnsweringAgent:
    def reset(self, episodes):
        self.episodes, self.canvas = episodes, episodes.canvas()

    def predict(self, observation):
        return ["TWO!" if "many" in task else "a sofa" for task in self.episodes.tasks]

    def act(self, observation):
        self.canvas.paste(observation["glimpse"], self.episodes.centre(observation))
        canvas_image = self.canvas.image(0)
        assert (canvas_image.size, canvas_image.getpixel((319, 239))) == ((320, 240), (128, 128, 128))
        if observation["time"][0] > 0:
            assert self.episodes.centre(observation)[0].tolist() == [44, 28]
        return self.episodes.look_at([(30, 20, 60, 36)] * self.episodes.size, observation)


def test_agent_reads_canvas_fixates_a_box_and_answers_with_text(directory):
    table = compare(
        {"agent": AnsweringAgent},
        VQA,
        dataset=directory,
        frame_size=(320, 240),
        perceiver=None,
        reward="answer",
    )
    assert table["agent"]["own_accuracy"] == [0.5] * 5
    assert table["agent"]["return"] == 0.5
    assert "human" not in table.record


def test_scene_sample_keeps_questions_about_one_image_together(directory):
    result = glimpse_gym.evaluate(
        AnsweringAgent, VQA, dataset=directory, frame_size=(320, 240), split="all", scenes=6
    )
    assert [result.settings[name] for name in ("scenes", "sampled_from", "groups")] == [6, 40, 3]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3.png,What is it?,chair", "an earlier row answers this question with 'table'"),
        ("3.png,Why?,", "answer is blank"),
        ("99.png,Why?,no", "no image '99.png'"),
    ],
)
def test_invalid_row_raises_with_its_line_number(directory, tmp_path, row, message):
    directory = directory.copy(tmp_path / "questions")
    with (directory / "questions.csv").open("a", encoding="utf-8") as file:
        file.write(f"\n{row}")
    with pytest.raises(GlimpseError, match=f"42.*{message}"):
        find_dataset(VQA, directory)
