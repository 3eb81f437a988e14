import gzip
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from servers_s3 import s3  # noqa: F401
from workspace import eventually


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.asked.append(self.headers)
        unchanged = "ETag" in site.says and self.headers["If-None-Match"] == site.says["ETag"]
        self.send_response(304 if unchanged else site.status)
        for name, value in ({"Content-Length": len(site.body)} | site.says).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if unchanged else site.body)
        if site.stalls:
            self.rfile.read()
            site.hung_up.set()

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    sites = []

    def start(body=b"x\n1\n", status=200, **says):
        site = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        vars(site).update(body=body, status=status, asked=[], stalls=False, hung_up=threading.Event())
        site.says = {name.replace("_", "-"): value for name, value in says.items()}
        site.url = f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        sites.append(site)
        return site

    yield start
    for site in sites:
        site.shutdown()
        site.server_close()


def sync(ws, url, more=""):
    ws.settings(f'[syncs.n]\nurl = "{url}"\n{more}')
    ws.sql(a="SELECT * FROM n")


def test_an_unchanged_etag_fetches_nothing(ws, serve):
    site = serve(ETag='"1"')
    sync(ws, site.url + "/n.csv")
    assert "n" in ws.plan() and not site.asked
    assert ws.build() == {"n", "a"}
    assert ws.build() == set() and site.asked[-1]["If-None-Match"] == '"1"'
    site.says["ETag"] = '"2"'
    assert ws.build() == {"n"}
    assert ws.build() == set()
    assert "n" in ws.build(force=True) and not site.asked[-1]["If-None-Match"]
    sync(ws, site.url + "/n.csv", 'types = { x = "VARCHAR" }')
    assert ws.build() == {"n", "a"} and ws.rows("a") == [("1",)]


def test_an_etag_is_not_sent_to_another_resolved_url(ws, serve, monkeypatch):
    site = serve(ETag='"1"')
    sync(ws, site.url + "/n.csv?day=${DAY}")
    for day in (1, 2):
        monkeypatch.setenv("DAY", str(day))
        site.body = b"x\n%d\n" % day
        ws.build()
        assert ws.rows("a") == [(day,)]


@pytest.mark.parametrize(
    ("says", "more"),
    [
        ({"Content_Type": "text/csv; charset=utf-8"}, ""),
        ({"Content_Disposition": 'attachment; filename="n.csv"'}, ""),
        ({"body": gzip.compress(b"x\n1\n"), "Content_Encoding": "gzip"}, 'format = "csv"'),
    ],
)
def test_the_format_is_found(ws, serve, says, more):
    sync(ws, serve(**says).url + "/get", more)
    ws.build()
    assert ws.rows("a") == [(1,)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"body": b"x\n2\n", "says": {"Content-Length": 99}}, "cut short"),
        ({"body": b""}, "allow_empty"),
        ({"status": 404}, "answered 404"),
        ({"body": b"<html>Log in", "says": {"Content-Type": "text/html"}}, "web page"),
    ],
)
def test_a_bad_answer_publishes_nothing(ws, serve, change, message):
    site = serve()
    sync(ws, site.url + "/n.csv")
    ws.build()
    vars(site).update(change)
    assert message in ws.failure() and ws.rows("n") == [(1,)]


def test_an_empty_body_may_be_allowed(ws, serve):
    sync(ws, serve(b"").url + "/n.csv", "allow_empty = true")
    ws.build()
    assert ws.rows("n") == []


def test_headers_stay_with_their_origin(ws, serve, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush-hush")
    other = serve()
    site = serve(status=302, Location=other.url + "/n.csv")
    sync(ws, site.url, 'connection = "api"\n[connections.api]\nheaders = { X-Key = "${TOKEN}" }')
    assert ws.build() == {"n", "a"}
    assert (site.asked[0]["X-Key"], other.asked[0]["X-Key"]) == ("hush-hush", None)
    assert not any(b"hush-hush" in each.read_bytes() for each in ws.root.rglob("*") if each.is_file())


def test_a_cancel_hangs_up(ws, serve):
    site = serve(Content_Length=99)
    site.stalls = True
    sync(ws, site.url + "/n.csv")
    with ws.spawn("build") as build:
        eventually(lambda: site.asked)
        build.send_signal(signal.SIGINT)
        assert site.hung_up.wait(30) and build.wait() != 0
    assert ws.plan()["n"].startswith("never built")


def test_a_timeout_hangs_up(ws, serve):
    site = serve(Content_Length=99)
    site.stalls = True
    sync(ws, site.url + "/n.csv", 'timeout = "2s"')
    assert "timed out" in ws.failure() and site.hung_up.wait(30)


def test_s3_keys_and_globs(ws, s3):  # noqa: F811
    s3.create_bucket(Bucket="lake")
    for key, x in {"in/1.csv": 1, "in/2.csv": 2, "in/old/3.csv": 3}.items():
        s3.put_object(Bucket="lake", Key=key, Body=f"x\n{x}\n")
    more = f"""connection = "lake"\n[connections.lake]\nendpoint = "{s3.meta.endpoint_url}"\nregion = "us-east-1"
access_key_id = "dummy-id"\nsecret_access_key = "${{AWS_SECRET_ACCESS_KEY}}"\n"""
    sync(ws, "s3://lake/in/*.csv", more)
    assert ws.build() == {"n", "a"} and ws.rows("a") == [(1,), (2,)]
    assert ws.build() == set()
    s3.delete_object(Bucket="lake", Key="in/1.csv")
    assert ws.build() == {"n", "a"} and ws.rows("a") == [(2,)]
    for key, rows in {"in/**/*.csv": [(2,), (3,)], "in/old/3.csv": [(3,)]}.items():
        sync(ws, f"s3://lake/{key}", more)
        assert ws.build() == {"n", "a"} and ws.rows("a") == rows
    for key, message in {"none/*.csv": "matches no object", "none.csv": "404"}.items():
        sync(ws, f"s3://lake/{key}", more)
        assert message in ws.failure()
