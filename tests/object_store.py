"""As much of S3 as reading needs, on loopback. Its buckets are the folders of the current one."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = Path(unquote(urlsplit(self.path).path)[1:])
        if path.is_file():
            self.answer(200, path.read_bytes())
        else:
            self.answer(200 if path.is_dir() and len(path.parts) == 1 else 404)

    def do_GET(self):
        url = urlsplit(self.path)
        path = Path(unquote(url.path)[1:])
        if path.is_dir() and self.server.forbids_listing:
            self.answer(403)
        elif path.is_dir():
            query = parse_qs(url.query)
            prefix = query.get("prefix", [""])[0]
            entries = set()
            for file in path.rglob("*"):
                key = str(file.relative_to(path))
                if not file.is_file() or not key.startswith(prefix):
                    continue
                folder, is_below, _ = key.removeprefix(prefix).partition("/")
                if is_below and "delimiter" in query:
                    entries.add(f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
                else:
                    entries.add(f"<Contents><Key>{key}</Key><Size>{file.stat().st_size}</Size></Contents>")
            listing = f"<ListBucketResult><KeyCount>{len(entries)}</KeyCount>{''.join(entries)}</ListBucketResult>"
            self.answer(200, listing.encode())
        elif self.server.n_reads_to_fail:
            self.server.n_reads_to_fail -= 1
            self.answer(403)
        else:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            content = path.read_bytes()
            self.answer(206, content[first : last + 1], f"bytes {first}-{last}/{len(content)}")

    def answer(self, status, body=b"", content_range=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if content_range:
            self.send_header("Content-Range", content_range)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Store(ThreadingHTTPServer):
    n_reads_to_fail = 0
    forbids_listing = False

    def uri(self, path):
        """It gives the endpoint, the region and the credentials, so that the client looks for none elsewhere."""
        query = f"scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{self.server_port}"
        return f"s3://key:hush%2Fhush@{path}?{query}"


@contextmanager
def serving(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Store(("127.0.0.1", 0), Handler) as store:
        threading.Thread(target=store.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield store
        finally:
            store.shutdown()
