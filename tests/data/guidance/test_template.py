from data.builders import load_gaze_set

from glimpse_gym.data.frames import open_image
from glimpse_gym.data.guidance import guidance_map


def test_map_peaks_at_the_location_of_the_patch():
    image = open_image(load_gaze_set("shapes-search").items[0].picture).resize((960, 480))
    obj = load_gaze_set("shapes-search").items[0].picture.objects[0]
    x, y = 3 * obj.x, 2 * obj.y
    heatmap = guidance_map(image, "it", "template", image.crop((x - 60, y - 40, x + 60, y + 40)))
    assert divmod(heatmap.argmax(), 40) == (obj.y // 8, obj.x // 8)
