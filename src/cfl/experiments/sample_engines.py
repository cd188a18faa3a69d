"""Made-up engines behind OpenAI's protocol, which look their answers up: engines.py PORT"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

OUTPUTS: dict[str, dict[str, str]] = {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, source = (request["messages"][place]["content"] for place in (0, -1))
        engine = "careful" if "software" in prompt else request["model"]
        text = OUTPUTS.get(source, {}).get(engine, source)
        usage = {"prompt_tokens": len(prompt + source) // 4, "completion_tokens": len(text) // 4}
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    for line in Path(__file__).with_name("requests.jsonl").read_bytes().splitlines():
        OUTPUTS[json.loads(line)["source"]] = json.loads(line)["outputs"]
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
