"""What runs in the process that talks to the loopback Hub. The libraries read its address when they are imported."""

import io
import os
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch


def start(url, home):
    for name in [name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    flags = ["HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"]
    os.environ.update(dict.fromkeys(flags, "1"), HF_ENDPOINT=url, HF_HOME=home, HF_UPDATE_DOWNLOAD_COUNTS="0")
    sys.addaudithook(_stay_on_loopback)
    time.sleep = lambda seconds: None  # the client's waits between retries
    import datasets
    import huggingface_hub

    assert huggingface_hub.constants.ENDPOINT == datasets.config.HF_ENDPOINT == url
    datasets.config.USE_PARQUET_EXPORT = False


def _stay_on_loopback(event, args):
    if event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        raise SystemError(f"A test tried to reach {args[0]}")


def command(args, token, offline):
    from hf_selfprove.cli.app import main

    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with (
        patch.dict(os.environ, HF_TOKEN=token),
        patch("huggingface_hub.constants.HF_HUB_OFFLINE", offline),
        patch("sys.argv", ["selfprove", *args]),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return stop.code or 0, out.buffer.getvalue().decode(), err.getvalue()


def check_login(repo_id, output, token):
    from hf_selfprove.config.recipe import HubSection
    from hf_selfprove.publishing import push

    with patch.dict(os.environ, HF_TOKEN=token):
        push.check_login(HubSection(repo_id=repo_id), output)


def python(source, expression):
    """As a stranger, with no token."""
    scope = {}
    exec(source, scope)
    return eval(expression, scope)
