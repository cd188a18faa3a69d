"""A chat server on loopback. It writes toy translations, and misbehaves on request."""

import json
import random
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ChatServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, seconds=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/v1"
        self.seconds, self.requests, self.keys = seconds, [], set()
        self.fault = lambda request: None
        """Gives a status, a body and headers in place of the answer."""
        self.edit = lambda request, choices: choices
        self.usage = {"prompt_tokens": 10, "completion_tokens": 5}
        self.edit_events = lambda events: events
        """Takes a stream's events, and gives those to send. None cuts the connection."""
        self.running = self.most_running = 0
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


def choices_for(request):
    """It prefers the wrong translation of every other word."""
    words = [word[1:] for word in request["messages"][-1]["content"].split() if word[1:].isdigit()]
    draw = random.Random(f"{words} {request.get('seed')} {time.time() * ('seed' not in request)}")
    for index in range(request.get("n", 1)):
        wrong = [draw.random() < 0.5 for _ in words]
        pairs = list(zip(words, wrong, strict=True))
        tokens = [
            {"token": word, "logprob": -0.5 if bad == (int(word) % 2 == 0) else -1.0}
            for word, bad in pairs
        ]
        text = " ".join(f"{'bad' if bad else 'good'}{word}" for word, bad in pairs)
        yield {
            "index": index,
            "message": {"role": "assistant", "content": text},
            "finish_reason": "stop",
            "logprobs": {"content": tokens} if request.get("logprobs") else None,
        }


def events_for(body):
    """A piece for each five characters."""
    (choice,) = body["choices"]
    text = choice["message"]["content"]
    deltas = [
        {"role": "assistant"},
        *({"content": text[k : k + 5]} for k in range(0, len(text), 5)),
    ]
    events = [{"choices": [{"delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append({"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}]})
    return [*events, {"choices": [], "usage": body["usage"]}, "[DONE]"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        server, request = (
            self.server,
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
        )
        with server.lock:
            server.requests.append(request)
            server.keys.add(self.headers["Authorization"])
            server.running += 1
            server.most_running = max(server.most_running, server.running)
            fault = server.fault(request)
        time.sleep(server.seconds)
        status, body, headers = fault or (
            200,
            {"choices": server.edit(request, [*choices_for(request)]), "usage": server.usage},
            {},
        )
        with server.lock:
            server.running -= 1
        if request.get("stream") and not fault:
            self._stream(server.edit_events(events_for(body)))
            return
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.close_connection = True
        with suppress(ConnectionError):
            for event in events:
                if event is None:
                    return
                data = f"data: {event if event == '[DONE]' else json.dumps(event)}\r\n\r\n".encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")
            self.close_connection = False

    def log_message(self, *_):
        pass
