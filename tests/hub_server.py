"""A stand-in for Hugging Face on loopback: its API on one port, and its file store on another."""

import hashlib
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_OnlyForThisStandIn"
PAGE_ENTRIES = 3


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def is_lfs(path):
    return not path.endswith((".json", ".md"))


@dataclass
class Repository:
    files: dict
    gated: bool = False
    private: bool = False
    downloads: int = 0
    task: str = "text-generation"

    @property
    def commit(self):
        return sha256(repr([(path, hash(body)) for path, body in self.files.items()]).encode())[:40]


@dataclass
class Request:
    server: str
    target: str
    headers: dict


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.hub = hub = self.server.hub
        side = "store" if self.server is hub.store else "api"
        headers = {name.lower(): value for name, value in self.headers.items()}
        hub.requests.append(Request(side, self.path, headers))
        url = urlsplit(self.path)
        self.route, self.query = unquote(url.path), parse_qs(url.query, keep_blank_values=True)
        self.signed_in = headers.get("authorization") == f"Bearer {TOKEN}"
        with suppress(ConnectionError):
            if hub.sign_in_page in (side, "both"):
                self.answer(200, b"<html>Welcome</html>", {"Content-Type": "text/html"})
            elif side == "store":
                self.send_stored()
            elif "authorization" in headers and not self.signed_in:
                self.answer(401, more={"X-Error-Message": "Invalid credentials"})
            elif self.route == "/api/models":
                self.search()
            else:
                self.about_repository()

    def answer(self, status, body=b"", more=None, whole=True):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(more or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if whole:
            self.wfile.write(body)

    def refuse(self, status, code=""):
        self.answer(status, more={"X-Error-Code": code})

    def send_json(self, content, more=None):
        self.answer(200, json.dumps(content).encode(), more)

    def search(self):
        words = self.query["search"][0].lower().split()
        found = [
            {"id": name, "downloads": each.downloads, "private": each.private}
            | {"gated": each.gated and "manual", "pipeline_tag": each.task}
            for name, each in self.hub.repositories.items()
            if all(word in name.lower() for word in words)
            and (self.signed_in or not each.private)
            and ("gguf" not in self.query["filter"] or any(".gguf" in path for path in each.files))
        ]
        found.sort(key=lambda each: -each[self.query["sort"][0]])
        kept = {"id", *self.query["expand"]}
        found = [{key: each[key] for key in each.keys() & kept} for each in found]
        self.send_json(found[: int(self.query["limit"][0])])

    def about_repository(self):
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)(?:/(tree|resolve)/([^/]+)(?:/(.+))?)?"
        name, kind, commit, path = re.fullmatch(pattern, self.route, re.DOTALL).groups()
        repository = self.hub.repositories.get(name)
        if not repository or (repository.private and not self.signed_in):
            return self.refuse(404, "RepoNotFound") if self.signed_in else self.refuse(401)
        barred = repository.gated and not self.signed_in
        if not kind:
            return self.send_json({"id": name, "sha": repository.commit})
        if commit != repository.commit:
            return self.refuse(404, "RevisionNotFound")
        if kind == "tree":
            return self.send_tree(repository, barred)
        if barred:
            return self.refuse(401, "GatedRepo")
        if path not in repository.files:
            return self.refuse(404, "EntryNotFound")
        self.hub.fetched.append(path)
        key = str(hash(repository.files[path]))
        self.hub.stored[key] = repository.files[path]
        return self.answer(302, more={"Location": f"{self.hub.store_address}/{key}?signed=yes"})

    def send_tree(self, repository, masked):
        entries = [{"type": "directory", "path": "folder", "size": 0, "oid": "d" * 40}]
        for path, body in repository.files.items():
            in_git = hashlib.sha1(b"blob %d\0%s" % (len(body), body)).hexdigest()
            entry = {"type": "file", "path": path, "size": len(body), "oid": in_git}
            if is_lfs(path):
                lfs = {"oid": "*" * 64 if masked else sha256(body), "size": len(body)}
                entry |= {"oid": "0" * 40, "lfs": lfs | {"pointerSize": 134}}
            if "/" not in path or self.query.get("recursive") == ["true"]:
                entries.append(entry)
        start = int(self.query.get("cursor", [0])[0])
        stop = start + PAGE_ENTRIES
        # Like a mirror's, the link names another host than the one that was asked.
        link = f'<{self.hub.store_address}{self.route}?recursive=true&cursor={stop}>; rel="next"'
        self.send_json(entries[start:stop], {"Link": link} if entries[stop:] else None)

    def send_stored(self):
        hub = self.hub
        if hub.statuses:
            return self.answer(hub.statuses.pop(0))
        content = hub.stored[self.route[1:]]
        if hub.damages:
            content = content[:-1] + bytes([content[-1] ^ 1])
        start, stop = 0, len(content)
        if hub.ignores_ranges:
            self.answer(200, content, whole=False)
        else:
            first, last = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups()
            start, stop = int(first), min(stop, int(last) + 1)
            stated = {"Content-Range": f"bytes {start}-{stop - 1}/{len(content)}"}
            self.answer(206, content[start:stop], stated, whole=False)
        if hub.drops_after is not None:
            stop = min(stop, start + hub.drops_after)
        stall = min(stop, max(start, hub.stalls_at))
        self.wfile.write(content[start:stall])
        if stall < stop and hub.flowing.wait(20):
            self.wfile.write(content[stall:stop])
        return None

    def log_message(self, *_):
        pass


class StandInHub:
    def __init__(self):
        self.repositories = {}
        self.requests = []
        self.fetched = []
        self.stored = {}
        # Ways to misbehave.
        self.statuses = []
        self.damages = self.ignores_ranges = False
        self.drops_after = self.sign_in_page = None
        self.stalls_at = 0
        self.flowing = threading.Event()
        self.flowing.set()
        self.api, self.address = self._serve()
        self.store, self.store_address = self._serve()

    def _serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        return server, f"http://127.0.0.1:{server.server_port}"

    def add(self, name, files, **traits):
        self.repositories[name] = Repository(files, **traits)

    def stall_at(self, position):
        """Every file stops there, until `flowing` is set."""
        self.stalls_at = position
        self.flowing.clear()

    @property
    def ranges(self):
        asked = (each.headers["range"] for each in self.requests if each.server == "store")
        return [tuple(map(int, re.findall(r"\d+", each))) for each in asked]

    def close(self):
        self.flowing.set()
        for server in (self.api, self.store):
            server.shutdown()
            server.server_close()
