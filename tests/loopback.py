"""A small Hub on 127.0.0.1, with a token, branches, private repositories and faults on demand.

It shows that the real client makes the calls we expect. It cannot show that the real Hub accepts them.
"""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub import ModelCard

TOKEN = "loopback-token"
CUT = "cut"
LICENSES = ("apache-2.0", "mit", "other")
_REPO = r"(?P<repo>(?:datasets/)?[^/]+/[^/]+)"
_API = r"/api/(?:models/)?" + _REPO
_ROUTES = []


class Refusal(Exception):
    def __init__(self, status, code="", content=None):
        self.status, self.code, self.content = status, code, content


@dataclass
class Repo:
    private: bool
    branches: dict = field(default_factory=lambda: {"main": {}})


def digest(content):
    return hashlib.sha1(content).hexdigest()


def commit_id(files):
    return digest(json.dumps({name: digest(content) for name, content in files.items()}, sort_keys=True).encode())


def route(pattern, writes=False):
    return lambda handler: _ROUTES.append((re.compile(pattern), writes, handler))


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.large_files, self.paths = {}, {}, []
        self.faults = {}  # a part of a path -> a status, or CUT

    def files(self, repo, branch="main"):
        return self.repos[repo].branches[branch]


class Request(BaseHTTPRequestHandler):
    def answer(self):
        hub, address = self.server, urlsplit(self.path)
        hub.paths.append(address.path)
        self.query, self.extra = parse_qs(address.query), {}
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.trusted = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        fault = next((fault for part, fault in hub.faults.items() if part in address.path), None)
        if fault == CUT:
            return
        try:
            if fault:
                raise Refusal(fault)
            status, content = 200, self.dispatch(address.path)
        except Refusal as refusal:
            status, content = refusal.status, refusal.content or {"error": refusal.code}
            self.extra["X-Error-Code"] = refusal.code
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (self.extra | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *args):
        pass

    def dispatch(self, path):
        for pattern, writes, handler in _ROUTES:
            if match := pattern.fullmatch(path):
                if writes and not self.trusted:
                    raise Refusal(401)
                return handler(self, **{name: unquote(part) for name, part in match.groupdict().items() if part})
        raise Refusal(404)

    def files(self, repo, revision):
        found = self.server.repos.get(repo)
        if not found or (found.private and not self.trusted):
            raise Refusal(404 if self.trusted else 401, "RepoNotFound")
        for branch, files in found.branches.items():
            if revision in (branch, commit_id(files)):
                self.extra["X-Repo-Commit"] = commit_id(files)
                return files
        raise Refusal(404, "RevisionNotFound")

    def entries(self, repo, revision):
        files = self.files(repo, revision)
        folders = {str(parent) for name in files for parent in PurePosixPath(name).parents[:-1]}
        return [{"type": "directory", "path": name, "oid": digest(b"")} for name in folders] + [
            {"type": "file", "path": name, "oid": digest(data), "size": len(data)} for name, data in files.items()
        ]


@route("/api/whoami-v2", writes=True)
def whoami(request):
    return {"type": "user", "name": "me", "orgs": []}


@route("/api/validate-yaml")
def validate(request):
    card, errors = ModelCard(json.loads(request.body)["content"], ignore_metadata_errors=True).data, []
    if card.license not in (None, *LICENSES):
        errors.append(f'"license" must be one of [{", ".join(LICENSES)}]')
    if not isinstance(card.get("widget", []), list):
        errors.append('"widget" must be an array')
    if errors and request.headers.get("Accept") == "text/plain":
        raise Refusal(400, content="\n".join(f"- Error: {error}" for error in errors).encode())
    if errors:
        raise Refusal(400, content={"errors": [{"message": error} for error in errors], "warnings": []})
    return {}


@route("/api/repos/create", writes=True)
def create(request):
    asked = json.loads(request.body)
    if asked["organization"] != "me":
        raise Refusal(403)
    repo = "datasets/" * (asked.get("type") == "dataset") + f"me/{asked['name']}"
    request.server.repos.setdefault(repo, Repo(bool(asked.get("private")) or asked.get("visibility") == "private"))
    return {"url": f"{request.server.url}/{repo}"}


@route(_API + "/branch/(?P<branch>[^/]+)", writes=True)
def make_branch(request, repo, branch):
    request.server.repos[repo].branches.setdefault(branch, dict(request.files(repo, "main")))
    return {}


@route(_API + "/preupload/[^/]+", writes=True)
def preupload(request, repo):
    names = [file["path"] for file in json.loads(request.body)["files"]]
    modes = {name: "lfs" if name.endswith((".safetensors", ".parquet")) else "regular" for name in names}
    return {"files": [{"path": name, "uploadMode": mode, "shouldIgnore": False} for name, mode in modes.items()]}


@route(r"/.+\.git/info/lfs/objects/batch", writes=True)
def offer_uploads(request):
    objects = json.loads(request.body)["objects"]
    for item in objects:
        if item["oid"] not in request.server.large_files:
            item["actions"] = {"upload": {"href": f"{request.server.url}/large/{item['oid']}"}}
    return {"objects": objects}


@route("/large/(?P<oid>.+)")
def upload(request, oid):
    request.server.large_files[oid] = request.body
    return {}


@route(_API + "/commit/(?P<revision>[^/]+)", writes=True)
def commit(request, repo, revision):
    files = request.files(repo, revision)
    for line in request.body.splitlines():
        match json.loads(line):
            case {"key": "file", "value": {"path": name, "content": content}}:
                files[name] = base64.b64decode(content)
            case {"key": "lfsFile", "value": {"path": name, "oid": oid}}:
                files[name] = request.server.large_files[oid]
            case {"key": "deletedFile", "value": {"path": name}}:
                del files[name]
    return {"commitOid": commit_id(files), "commitUrl": f"{request.server.url}/{repo}/commit/{commit_id(files)}"}


@route(_API + "/tree/(?P<revision>[^/]+)/?(?P<folder>.*)")
def tree(request, repo, revision, folder=""):
    deep = request.query.get("recursive", [""])[0].lower() == "true"
    parents = slice(None) if deep else slice(1)
    entries = request.entries(repo, revision)
    found = [entry for entry in entries if PurePosixPath(folder) in PurePosixPath(entry["path"]).parents[parents]]
    if folder and not found:
        raise Refusal(404, "EntryNotFound")
    return found


@route(_API + "/paths-info/(?P<revision>[^/]+)")
def paths_info(request, repo, revision):
    is_json = "json" in request.headers.get("Content-Type", "")
    names = (json.loads if is_json else parse_qs)(request.body.decode())["paths"]
    return [entry for entry in request.entries(repo, revision) if entry["path"] in names]


@route(_API + "(?:/revision/(?P<revision>[^/]+))?")
def info(request, repo, revision="main"):
    files = request.files(repo, revision)
    return {
        "id": repo.removeprefix("datasets/"),
        "sha": commit_id(files),
        "private": request.server.repos[repo].private,
        "siblings": [{"rfilename": name} for name in files],
    }


@route("/" + _REPO + "/resolve/(?P<revision>[^/]+)/(?P<name>.+)")
def download(request, repo, revision, name):
    content = request.files(repo, revision).get(name)
    if content is None:
        raise Refusal(404, "EntryNotFound")
    request.extra["ETag"] = f'"{digest(content)}"'
    return content
