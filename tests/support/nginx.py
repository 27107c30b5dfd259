"""A real nginx on loopback."""

import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.processes import free_port, wait_until


class Nginx:
    """`server` goes into the one `server` block, and `http` above it. `tls` is the paths of a
    certificate and its key. It listens for HTTP/2 at `address`."""

    def __init__(self, server, *, http="", tls=None):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        pair = "ssl_certificate {}; ssl_certificate_key {};".format(*tls) if tls else ""
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        self._configuration = f"""
            daemon off; master_process off; pid pid; error_log error.log;
            events {{}}
            http {{
                access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                {http}
                server {{ listen {self.address} {"ssl" if tls else ""} http2; {pair} {server} }}
            }}"""

    def __enter__(self):
        program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
        assert program, "the tests need nginx; scripts/test installs it"
        self._folder = Path(tempfile.mkdtemp(prefix="hushgram-nginx-"))
        (self._folder / "nginx.conf").write_text(self._configuration)
        with (self._folder / "error.log").open("a") as log:
            command = [program, "-p", f"{self._folder}/", "-c", "nginx.conf"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(self._listens)
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    @property
    def log(self):
        return (self._folder / "error.log").read_text()

    def _listens(self):
        assert self._process.poll() is None, self.log
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
