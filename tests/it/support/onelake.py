"""A stand-in for OneLake's Blob endpoint, on loopback. It keeps each workspace as a folder below its first argument, and
takes only the bearer token in its second.

It differs from Azure Blob Storage as OneLake is reported to:
- a Blob Batch is answered with 400 (apache/arrow-rs-object-store#701);
- a listing with `startFrom` comes back empty (apache/arrow-rs-object-store#695);
- folders are real: they are listed, and outlive their files.

To try the client harder, listings come in short pages, and the first delete is throttled.
"""

import os
import re
import sys
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

ROOT, TOKEN = Path(sys.argv[1]), sys.argv[2]
PAGE_SIZE = 5


class Refusal(Exception):
    def __init__(self, status, code):
        self.status, self.code = status, code


def local_path(url):
    return ROOT / unquote(urlsplit(url).path).strip("/")


def etag(path):
    stat = path.stat()
    return f"0x{stat.st_mtime_ns:X}{stat.st_size:X}"


def modified(path):
    return formatdate(path.stat().st_mtime, usegmt=True)


def resource_type(path):
    return "directory" if path.is_dir() else "file"


def version_headers(path):
    return {"ETag": f'"{etag(path)}"', "Last-Modified": modified(path), "x-ms-resource-type": resource_type(path)}


def listing_entry(workspace, name, folders_as_prefixes):
    path = workspace / name
    if path.is_dir() and folders_as_prefixes:
        return f"<BlobPrefix><Name>{escape(name)}/</Name></BlobPrefix>"
    properties = {
        "Last-Modified": modified(path),
        "Etag": etag(path),
        "ResourceType": resource_type(path),
        "Content-Length": 0 if path.is_dir() else path.stat().st_size,
        "Content-Type": "application/octet-stream",
    }
    tags = "".join(f"<{tag}>{value}</{tag}>" for tag, value in properties.items())
    return f"<Blob><Name>{escape(name)}</Name><Properties>{tags}</Properties></Blob>"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    one_at_a_time = threading.Lock()
    uncommitted_blocks = {}  # noqa: RUF012
    has_throttled = False

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.query = dict(parse_qsl(urlsplit(self.path).query))
        self.file = local_path(self.path)
        try:
            with self.one_at_a_time:
                status, headers, body = self.answer()
        except Refusal as refusal:
            status, headers, body = refusal.status, {}, f'{{"error":{{"code":"{refusal.code}"}}}}'.encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    def log_message(self, *arguments):
        pass

    def answer(self):
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            raise Refusal(401, "Unauthorized")
        if not (ROOT / self.file.relative_to(ROOT).parts[0]).is_dir():
            raise Refusal(404, "WorkspaceNotFound")
        wanted = self.headers.get("If-Match")
        if wanted and not (self.file.exists() and wanted.strip('"') == etag(self.file)):
            raise Refusal(412, "ConditionNotMet")
        match self.command, self.query.get("comp"):
            case "GET", "list":
                return self.list_blobs()
            case "GET" | "HEAD", None:
                return self.get_blob()
            case "PUT", "block":
                self.uncommitted_blocks[self.file, self.query["blockid"]] = self.body
                return 201, {}, b""
            case "PUT", "blocklist":
                ids = re.findall("<Uncommitted>(.*?)</Uncommitted>", self.body.decode())
                return self.put_blob(b"".join(self.uncommitted_blocks.pop((self.file, id)) for id in ids))
            case "PUT", None if "x-ms-copy-source" in self.headers:
                return self.put_blob(self.existing(local_path(self.headers["x-ms-copy-source"])).read_bytes())
            case "PUT", None:
                return self.put_blob(self.body)
            case "DELETE", None:
                return self.delete_blob()
            case _:
                raise Refusal(400, "BadRequest")

    def existing(self, path):
        if not path.exists():
            raise Refusal(404, "BlobNotFound")
        return path

    def list_blobs(self):
        prefix, one_level = self.query.get("prefix", ""), "delimiter" in self.query
        paths = (self.file / prefix).glob("*" if one_level else "**/*")
        names = sorted(path.relative_to(self.file).as_posix() for path in paths)
        names = [] if "startFrom" in self.query else [name for name in names if name >= self.query.get("marker", "")]
        entries = "".join(listing_entry(self.file, name, one_level) for name in names[:PAGE_SIZE])
        marker = escape(names[PAGE_SIZE]) if len(names) > PAGE_SIZE else ""
        page = f"<Prefix>{escape(prefix)}</Prefix><Blobs>{entries}</Blobs><NextMarker>{marker}</NextMarker>"
        return 200, {}, f"<EnumerationResults>{page}</EnumerationResults>".encode()

    def get_blob(self):
        headers = version_headers(self.existing(self.file))
        content = b"" if self.file.is_dir() else self.file.read_bytes()
        bounds = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not bounds:
            return 200, headers, content
        first = int(bounds[1])
        part = content[first : int(bounds[2] or len(content)) + 1]
        if not part:
            raise Refusal(416, "InvalidRange")
        return 206, {**headers, "Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"}, part

    def put_blob(self, content):
        if self.file.exists() and self.headers.get("If-None-Match") == "*":
            raise Refusal(409, "BlobAlreadyExists")
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_bytes(content)
        return 201, version_headers(self.file), b""

    def delete_blob(self):
        if not Handler.has_throttled:
            Handler.has_throttled = True
            raise Refusal(503, "ServerBusy")
        self.existing(self.file).unlink()
        return 202, {}, b""


class Server(ThreadingHTTPServer):
    request_queue_size = 128


server = Server(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"listens on http://127.0.0.1:{server.server_port}", flush=True)
sys.stdin.read()
os._exit(0)
