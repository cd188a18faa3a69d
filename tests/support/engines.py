"""An engines file whose engines are on one mock server, and a gateway in front of them."""

import random
import threading
from contextlib import contextmanager
from pathlib import Path

import openai
import uvicorn

from cfl.serving import listening
from cfl.serving.routes import make_app
from support.chat_server import ChatServer

PRICES = {"small": 1, "large": 10, "new": 3}


class Engines(ChatServer):
    """Each model answers with its name and the source."""

    def __init__(self):
        super().__init__()
        self.text = lambda request: f"{request['model']} says {request['messages'][-1]['content']}"
        self.edit = lambda request, choices: [
            choice | {"message": {"content": self.text(request)}} for choice in choices
        ]

    def write(self, names=("small", "large"), top="", more=""):
        tables = [
            f'[engines.{name}]\nserver = "{self.address}"\nmodel = "{name}"\n'
            f"price = {{ input = {PRICES[name]}, output = {4 * PRICES[name]} }}\n{more}\n"
            for name in names
        ]
        Path("engines.toml").write_text("\n".join([top, *tables]))

    @property
    def called(self):
        return [request["model"] for request in self.requests]

    def fail(self, name, status=500, message="Down"):
        complaint = status, {"error": {"message": message}}, {}
        self.fault = lambda request: complaint if name in (request["model"], "all") else None


def visit(server, count, rating, context=lambda number: {}, seed=0):
    """Ask and rate, and let the ratings count after every 50. `rating` gives a thumb's chance."""
    draw, responses = random.Random(seed), []
    for number in range(count):
        fields = context(number)
        responses.append(server.respond(f"source {seed} {number}", context=fields))
        server.feedback(responses[-1].id, draw.random() < rating(responses[-1].system, fields))
        if number % 50 == 49:
            server.flush()
    return responses


@contextmanager
def client_for(server, token=None):
    """The official client, over a real socket."""
    with listening.bind("127.0.0.1", 0) as listener:
        config = uvicorn.Config(make_app(server, token), log_level="error", lifespan="off")
        web = uvicorn.Server(config)
        thread = threading.Thread(target=web.run, args=[[listener]])
        thread.start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        try:
            with openai.OpenAI(base_url=address, api_key="secret", max_retries=0) as client:
                yield client
        finally:
            web.should_exit = True
            thread.join()
