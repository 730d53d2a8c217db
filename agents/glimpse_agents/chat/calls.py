"""The declaration of the tools, and the calls that a model writes in the text of its reply."""

import inspect
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from glimpse_gym.envs.tool import ToolEnv

ZOOM, SUBMIT = ToolEnv.image_zoom_in_tool.__name__, ToolEnv.submit_answer.__name__
_JSON_TYPES: dict[object, dict[str, Any]] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    list[float]: {"type": "array", "items": {"type": "number"}},
}

_REASONING = re.compile(r"(?s)^.*</think>|<think>.*$")
_TAGGED_CALL = re.compile(r"(?s)<(tool_call|grounding)>(.*?)(?:</\1>|$)")
_FINAL_ANSWER = re.compile(r"(?i)<answer>")
# These match JSON, a Python call, and `<parameter=NAME>VALUE</parameter>`.
_BOX = re.compile(rf"(?:bbox_2d|{ZOOM}\()[\"'\s:=>]*([\[(][^\])]*[\])]?)")
_IMAGE_INDEX = re.compile(r"img_idx[\"'\s:=>]*(\d+)|observation_(\d+)")
_SUBMITTED = re.compile(
    rf"""(?sx) {SUBMIT} (?: .*? <parameter=answer> \s* (.*?) \s* </parameter>
    | \( \s* (?:answer \s* = \s*)? ["']? (.*?) ["']? \s* \) [^)]* $ )"""
)


class Call(NamedTuple):
    """A tool call. `id` is None unless the server returned it as a native call."""

    name: str
    arguments: dict[str, Any]
    id: str | None = None


def declare_tools() -> list[dict[str, Any]]:
    """Return the `tools` of a request, from the signatures and docstrings that TRL reads too."""
    tools = []
    for method in (ToolEnv.image_zoom_in_tool, ToolEnv.submit_answer):
        docstring, (_, *parameters) = (
            inspect.getdoc(method) or "",
            inspect.signature(method).parameters.values(),
        )
        descriptions = dict(re.findall(r"(?m)^ +(\w+): (.*)", docstring))
        schema = {
            "type": "object",
            "properties": {
                p.name: _JSON_TYPES[p.annotation] | {"description": descriptions[p.name]} for p in parameters
            },
            "required": [p.name for p in parameters if p.default is p.empty],
        }
        function = {"name": method.__name__, "description": docstring.splitlines()[0], "parameters": schema}
        tools.append({"type": "function", "function": function})
    return tools


def parse_arguments(value: object) -> dict[str, Any]:
    """Return a call's arguments, given as an object or as its JSON. They are empty if it is neither."""
    with suppress(ValueError, RecursionError):
        value = json.loads(value) if isinstance(value, str) else value
    return value if isinstance(value, dict) else {}


def find_text_calls(reply: str) -> list[Call]:
    """Return the calls in `reply`, outside its reasoning. A reply without any is the final answer.

    >>> find_text_calls('<grounding>{"bbox_2d": [0, 0, 0.5, 1], "source": "observation_1"}</grounding>')
    [Call(name='image_zoom_in_tool', arguments={'bbox_2d': '[0, 0, 0.5, 1]', 'img_idx': 1}, id=None)]
    """
    reply = _REASONING.sub("", reply)
    if _FINAL_ANSWER.search(reply):
        return []
    if segments := [segment for _, segment in _TAGGED_CALL.findall(reply)]:
        return [_parse_call(segment) or Call(ZOOM, {"bbox_2d": segment.strip()}) for segment in segments]
    call = _parse_call(reply)
    return [call] if call else []


def _parse_call(text: str) -> Call | None:
    fields = parse_arguments(text[text.find("{") : text.rfind("}") + 1])
    if isinstance(fields.get("name"), str) and ("arguments" in fields or "parameters" in fields):
        return Call(fields["name"], parse_arguments(fields.get("arguments", fields.get("parameters"))))
    if box := _BOX.search(text):
        index = _IMAGE_INDEX.search(text)
        bbox_2d = box[1].replace("(", "[").replace(")", "]")
        return Call(ZOOM, {"bbox_2d": bbox_2d, "img_idx": int(index[1] or index[2]) if index else 0})
    if submitted := _SUBMITTED.search(text):
        return Call(SUBMIT, {"answer": submitted[1] or submitted[2] or ""})
    return None
