"""A scripted OpenAI-compatible server on loopback, which zooms on the red patch of `stripe_questions`."""

import base64
import io
import json
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image
from stripe_questions import find_patch, read_stripes

TEXT_FORMATS = {
    "tool_call": 'Red.<tool_call>{{"name": "image_zoom_in_tool", "arguments": {}}}</tool_call>',
    "grounding": "<grounding>{}</grounding>",
}


def list_images(body):
    blocks = [
        block
        for message in body["messages"]
        if isinstance(message["content"], list)
        for block in message["content"]
    ]
    urls = [block["image_url"]["url"] for block in blocks if block["type"] == "image_url"]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def get_episode(body):
    """Return the index of a request's question, and whether it allows a zoom."""
    text = json.dumps(body["messages"][0]["content"][-1])
    return int(re.search(r"patch (\d+)", text)[1]), "image_zoom_in_tool" in text


class ChatServer(ThreadingHTTPServer):
    """`intercept(body)` may return a status and a JSON value that replace the scripted reply."""

    request_queue_size = 128

    def __init__(self, coordinates="pixels", call_format="native", delay=0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.coordinates, self.call_format, self.delay = coordinates, call_format, delay
        self.requests, self.authorizations, self.intercept = [], set(), lambda body: None
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def create_message(self, body):
        overview, *crops = list_images(body)
        if crops or not get_episode(body)[1]:
            answer = next(filter(None, map(read_stripes, crops)), "horizontal")
            return {"content": f"<answer>{answer}</answer>"}
        extents = {"pixels": overview.size, "unit": (1, 1), "thousand": (1000, 1000)}[self.coordinates]
        box = np.array(find_patch(overview)) / np.tile(overview.size, 2) * np.tile(extents, 2)
        arguments = json.dumps({"bbox_2d": box.tolist()})
        if self.call_format != "native":
            return {"content": TEXT_FORMATS[self.call_format].format(arguments)}
        function = {"name": "image_zoom_in_tool", "arguments": arguments}
        return {"content": None, "tool_calls": [{"id": "call-1", "type": "function", "function": function}]}


def create_completion(message):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant"} | message}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body)
        server.authorizations.add(self.headers["Authorization"])
        time.sleep(server.delay)
        status, value = server.intercept(body) or create_completion(server.create_message(body))
        content = json.dumps(value).encode()
        with suppress(ConnectionError):  # the client has timed out
            self.send_response(status)
            for name, text in (
                ("Content-Type", "application/json"),
                ("Content-Length", len(content)),
                ("Retry-After-Ms", 1),
            ):
                self.send_header(name, text)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass
