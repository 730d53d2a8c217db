"""DAQUAR, on files generated in its layout."""

from PIL import Image

from glimpse_gym.data.catalog import find_dataset


def test_splits_follow_the_image_lists_and_questions_omit_the_image_number(tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("image1.png", "image2.png", "image12.png"):
        Image.new("L", (560, 425)).save(tmp_path / "images" / name)
    (tmp_path / "train_images_list.txt").write_text("image2\n", "utf-8")
    (tmp_path / "test_images_list.txt").write_text("image1\nimage12\n", "utf-8")
    lines = [
        "what is on the desk in the image12 ?",
        "garbage_bin, book",
        "what is red in the image2 ?",
        "cup",
    ]
    lines += ["how many chairs are in this image1 ?", "3"]
    (tmp_path / "all_qa_pairs.txt").write_text("\n".join(lines), "utf-8")
    items = find_dataset("GlimpseVQA-v0", "daquar").load("test", tmp_path).items
    assert [(item.name, item.task, item.answer) for item in items] == [
        ("image1.png", "how many chairs are?", "3"),
        ("image12.png", "what is on the desk?", "book, garbage bin"),
    ]
