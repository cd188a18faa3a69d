"""The chat completions of OpenAI's protocol, as one more way to ask a server."""
