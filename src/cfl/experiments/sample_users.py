"""Made-up users, who send a server requests and rate what it shows: users.py URL REQUESTS"""

import json
import sys
from pathlib import Path
from random import Random
from typing import Any
from urllib.request import Request, urlopen


def post(url: str, body: dict[str, Any]) -> dict[str, Any]:
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urlopen(request) as answer:
        return json.load(answer)


def main(server: str, count: int) -> None:
    lines = Path(__file__).with_name("traffic.jsonl").read_bytes().splitlines()
    total = 0
    for line in Random(count).sample(lines, count):
        request = json.loads(line)
        engines = [candidate["system"] for candidate in request["candidates"]]
        stars = dict(zip(engines, request.pop("stars"), strict=True))
        response = post(f"{server}/respond", request)
        post(f"{server}/feedback", {"id": response["id"], "reward": stars[response["system"]]})
        total += stars[response["system"]]
    print(f"{count} requests got {total / count:.2f} stars on average.")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
