"""32 clients at once, well and badly behaved: python -m benchmarks.crowd URL

It prints what became of each kind. The model must be able to carry on a list of one number.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPResponse
from threading import Barrier
from typing import Any
from urllib.parse import urlsplit

CLIENTS = 32
_MEGABYTE = 2**20


def _post(connection: HTTPConnection, route: str, body: Any) -> HTTPResponse:
    connection.request("POST", route, json.dumps(body) if isinstance(body, dict) else body)
    return connection.getresponse()


def _listing(number: int) -> dict[str, Any]:
    return {"prompt": f" {number}," * 8, "temperature": 0, "max_tokens": 4}


def _streamed(response: HTTPResponse) -> list[Any]:
    lines = response.read().decode().split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def _refused(response: HTTPResponse, *statuses: int) -> bool:
    return response.status in statuses and bool(json.load(response)["error"]["message"])


def completion(connection: HTTPConnection, number: int) -> bool:
    answer = json.load(_post(connection, "/v1/completions", _listing(number)))
    return bool(answer["choices"][0]["text"] == f" {number},")


def kobold_stream(connection: HTTPConnection, number: int) -> bool:
    events = _streamed(_post(connection, "/api/extra/generate/stream", _listing(number)))
    return "".join(event["token"] for event in events) == f" {number},"


def chat_stream_with_schema(connection: HTTPConnection, number: int) -> bool:
    form = {"type": "json_schema", "json_schema": {"schema": {"const": [number]}}}
    body = {"messages": [{"role": "user", "content": "Hi"}], "response_format": form}
    events = _streamed(_post(connection, "/v1/chat/completions", body | {"stream": True}))
    return "".join(e["choices"][0]["delta"].get("content", "") for e in events) == f"[{number}]"


def _endless(number: int) -> dict[str, Any]:
    return _listing(number) | {"max_tokens": 100_000, "ignore_eos": True, "stream": True}


def hangs_up_midway(connection: HTTPConnection, number: int) -> bool:
    with _post(connection, "/v1/completions", _endless(number)) as response:
        return response.readline().startswith(b"data: ")


def hangs_up_at_once(connection: HTTPConnection, number: int) -> bool:
    connection.request("POST", "/v1/completions", json.dumps(_endless(number)))
    return True


def malformed(connection: HTTPConnection, number: int) -> bool:
    return _refused(_post(connection, "/v1/completions", json.dumps(_listing(number))[:-3]), 400)


def too_long(connection: HTTPConnection, number: int) -> bool:
    body = _listing(number) | {"prompt": "word " * _MEGABYTE}
    return _refused(_post(connection, "/v1/completions", body), 400, 429)


def oversized(connection: HTTPConnection, number: int) -> bool:
    pieces = (b" " * _MEGABYTE for _ in range(40))
    return _refused(_post(connection, "/v1/completions", pieces), 413, 429)


KINDS: list[Callable[[HTTPConnection, int], bool]] = [
    completion,
    kobold_stream,
    chat_stream_with_schema,
    hangs_up_midway,
    hangs_up_at_once,
    malformed,
    too_long,
    oversized,
]


def crowd(url: str) -> Counter[str]:
    start = Barrier(CLIENTS)

    def client(index: int) -> str:
        kind = KINDS[index % len(KINDS)]
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
            start.wait()
            return "right" if kind(connection, 41 + index) else f"wrong: {kind.__name__}"

    with ThreadPoolExecutor(CLIENTS) as pool:
        return Counter(pool.map(client, range(CLIENTS)))


if __name__ == "__main__":
    print(json.dumps(crowd(sys.argv[1])))
