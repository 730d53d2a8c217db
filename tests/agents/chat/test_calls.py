import pytest
from transformers.utils import get_json_schema

from glimpse_agents.chat.calls import SUBMIT, ZOOM, declare_tools, find_text_calls
from glimpse_gym import ToolEnv

BOX = {"bbox_2d": "[1, 2, 3, 4]", "img_idx": 0}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            '<tool_call>\n{"name": "image_zoom_in_tool", "arguments": '
            '{"bbox_2d": [1, 2, 3, 4], "label": "a"}}\n</tool_call>',
            [(ZOOM, {"bbox_2d": [1, 2, 3, 4], "label": "a"})],
        ),
        ('<grounding>{"bbox_2d": [1, 2, 3, 4], "source": "original_image"}</grounding>', [(ZOOM, BOX)]),
        (
            "<tool_call><function=image_zoom_in_tool>\n<parameter=bbox_2d>\n[1, 2, 3, 4]\n</parameter>",
            [(ZOOM, BOX)],
        ),
        (
            'I will zoom.\n```json\n{"bbox_2d": [1, 2, 3, 4], "img_idx": 2}\n```',
            [(ZOOM, BOX | {"img_idx": 2})],
        ),
        ("image_zoom_in_tool((1, 2, 3, 4))", [(ZOOM, BOX)]),
        (
            "<tool_call>{'bbox_2d': [1, 2, 3, 4]}</tool_call><tool_call>?</tool_call>",
            [(ZOOM, BOX), (ZOOM, {"bbox_2d": "?"})],
        ),
        ('{"name": "submit_answer", "parameters": {"answer": 12}}', [(SUBMIT, {"answer": 12})]),
        ('submit_answer(answer="Smith (1990)")', [(SUBMIT, {"answer": "Smith (1990)"})]),
        (
            "<tool_call><function=submit_answer><parameter=answer>\nred\n</parameter></tool_call>",
            [(SUBMIT, {"answer": "red"})],
        ),
        ("<think>Perhaps bbox_2d: [1, 2, 3, 4]</think>Red.", []),
        ("In bbox_2d [1, 2, 3, 4] I saw it. <answer>red</answer>", []),
        ("{12}", []),
        ("", []),
    ],
)
def test_calls_are_found_in_text(reply, expected):
    assert [call[:2] for call in find_text_calls(reply)] == expected


def test_declared_tools_equal_the_schemas_that_trl_derives():
    for tool in declare_tools():
        expected = get_json_schema(getattr(object.__new__(ToolEnv), tool["function"]["name"]))["function"]
        assert tool["function"] == {key: expected[key] for key in ("name", "description", "parameters")}
