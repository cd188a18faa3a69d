"""Examples for the API's page, which this very server accepts."""

import copy
from typing import Any

from cfl.serving.server import Server

SOURCE, OUTPUTS = "Save all files", ("Enregistrer tous les fichiers", "Tout sauvegarder")
# Feedback with this id is not stored. It stands in, since no row's id is known when the page loads.
EXAMPLE_ID = "example"
CHAT_PATH = "/v1/chat/completions"


def with_examples(schema: dict[str, Any], server: Server) -> dict[str, Any]:
    """Give the OpenAPI schema with an example for each body."""
    schema, policy = copy.deepcopy(schema), server.served.models[0].policy
    examples = {
        ("/respond", "post"): _request(server),
        ("/feedback", "post"): {"id": EXAMPLE_ID, "reward": True},
        ("/policy", "put"): dict(zip(["policy", "baseline"], server.versions, strict=False)),
        (CHAT_PATH, "post"): {"model": "cfl", "messages": [{"role": "user", "content": SOURCE}]},
    }
    for (path, method), example in examples.items():
        schema["paths"][path][method]["requestBody"]["content"]["application/json"]["example"] = (
            example
        )
    if not policy.answers_chats:
        del schema["paths"][CHAT_PATH]
    return schema


def _request(server: Server) -> dict[str, Any]:
    policy = server.served.models[0].policy
    if not policy.needs_lists:
        return {"source": SOURCE}
    known = server.log.journal.state().parsed_columns().systems if server.log else []
    engines = policy.engines or known
    if not engines:
        return {"source": SOURCE, "candidates": list(OUTPUTS)}
    pairs = zip(engines, OUTPUTS, strict=False)
    return {
        "source": SOURCE,
        "candidates": [{"system": name, "text": text} for name, text in pairs],
    }
