"""The Hugging Face Hub's conventions, on a loopback server that behaves as the Hub documents."""

import contextlib
import json
import threading
import time

import huggingface_hub
import pytest
import safetensors.torch
import timm

from jobs import ONE_HOST, only_error, started, trainerd, wait_until
from mirror import QuietHandler, listening

NAME, COMMIT = "mobilenetv3_small_100", "a" * 40


@pytest.fixture(scope="module")
def files():
    network = timm.create_model(NAME, num_classes=4)
    config = {"architecture": NAME, "num_classes": 4, "pretrained_cfg": network.default_cfg}
    return {
        "config.json": json.dumps(config).encode(),
        "model.safetensors": safetensors.torch.save(network.state_dict()),
    }


@contextlib.contextmanager
def serving(answer):
    """`answer` turns a path into a status, headers and a body. Gives the URL and the requests."""
    requests = []

    class Handler(QuietHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["Authorization"], time.monotonic()))
            status, headers, body = answer(self.path)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def do_HEAD(self):
            self.do_GET()

    with listening(Handler) as url:
        yield url, requests


def hub_of(files):
    def answer(path):
        name = path.rpartition("/")[2]
        headers = {"X-Repo-Commit": COMMIT, "ETag": name}
        return (200, headers, files[name]) if name in files else (404, {}, b"")

    return answer


@pytest.fixture
def predict(photos, tmp_path):
    def run(name, url, status=0, **variables):
        env = {"HF_ENDPOINT": url, "TRAINERD_CACHE": str(tmp_path), "HF_HOME": str(tmp_path / "hf")}
        image = next(photos.glob("val/*/*"))
        return trainerd("predict", name, image, env=env | variables, status=status)

    return run


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_and_not_to_where_it_redirects(files, predict, tmp_path, source):
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/token").write_text("from-file\n")
    with serving(hub_of(files)) as (storage, downloads):
        storage = storage.replace("127.0.0.1", "localhost")
        with serving(lambda path: (302, {"Location": storage + path}, b"")) as (url, requests):
            predict("hf:me/net", url, HF_TOKEN="from-variable" if source == "variable" else "")
    assert {token for _, token, _ in requests} == {f"Bearer from-{source}"}
    assert {token for _, token, _ in downloads} == {None}


def test_each_revision_is_fetched_and_kept_apart(files, predict):
    with serving(hub_of(files)) as (url, requests):
        for name in ("hf:me/net", "hf:me/net@refs/pr/3", "hf:me/net@refs/pr/3"):
            predict(name, url)
        assert "is not a name" in only_error(predict("hf:me/net@../x", url, status=2).stderr)
    assert [path for path, _, _ in requests] == [
        f"/me/net/resolve/{revision}/{file}"
        for revision in ("main", "refs%2Fpr%2F3")
        for file in files
    ]


def test_what_the_hubs_own_library_has_downloaded_is_not_fetched_again(files, predict, tmp_path):
    with serving(hub_of(files)) as (url, requests):
        for file in files:
            huggingface_hub.hf_hub_download(
                "me/net", file, endpoint=url, cache_dir=tmp_path / "hf/hub"
            )
        requests.clear()
        for name in ("hf:me/net", f"hf:me/net@{COMMIT}"):
            assert f"snapshots/{COMMIT}" in predict(name, url).stderr
    assert not requests


def test_a_rate_limit_is_waited_out_for_as_long_as_the_hub_says(files, predict):
    limits = [(429, {"Retry-After": 1}, b"")] * 5
    with serving(lambda path: limits.pop() if limits else hub_of(files)(path)) as (url, requests):
        predict("hf:me/net", url)
    assert requests[5][2] - requests[0][2] >= 5
    with serving(lambda path: (429, {"Retry-After": 7200}, b"")) as (url, requests):
        assert "Try again in 2h" in only_error(predict("hf:me/other", url, status=1).stderr)
    assert len(requests) == 1


def test_a_stop_ends_the_wait_for_a_rate_limit(job):
    with serving(lambda path: (429, {"Retry-After": 300}, b"")) as (url, _):
        flags = job | {"model": None, "init_weights": "hf:me/limited"}
        with started(flags, env=ONE_HOST | {"HF_ENDPOINT": url}) as run:
            wait_until(lambda: "Trying again in 5:00" in run.log)
            run.process.terminate()
            assert run.process.wait(60) == 75


def test_a_stop_ends_a_download_that_hangs(job):
    release = threading.Event()
    with serving(lambda path: (release.wait(), (404, {}, b""))[1]) as (url, requests):
        flags = job | {"model": None, "init_weights": "hf:me/slow"}
        try:
            with started(flags, env=ONE_HOST | {"HF_ENDPOINT": url}) as run:
                wait_until(lambda: requests)
                run.process.terminate()
                assert run.wait() == 75 and len(requests) == 1
        finally:
            release.set()


def test_a_refusal_names_the_token_and_offline_asks_nothing(predict):
    with serving(lambda path: (401, {}, b"")) as (url, requests):
        assert "needs $HF_TOKEN" in predict("hf:me/net", url, status=1, HF_TOKEN="").stderr
        assert "token in $HF_TOKEN may" in predict("hf:me/net", url, status=1, HF_TOKEN="x").stderr
        assert "forbids" in predict("hf:me/net", url, status=2, HF_HUB_OFFLINE="1").stderr
    assert len(requests) == 2
