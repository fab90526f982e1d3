"""Serves a simulated database over Oracle's wire protocol: standin SIMULATED_DIR WORK_DIR.

WORK_DIR has control.json, and for TLS server.pem. The first line of output has the port.
"""

import functools
import importlib
import socket
import ssl
import sys
from pathlib import Path

from core import Database, Session
from seerdb.server import Server, auth, session

# The protocol of release 23, and that of 19.
FIELD_VERSIONS = {23: 24, 19: 12}

for module in sorted(Path(__file__).parent.glob("[a-z]*.py")):
    importlib.import_module(module.stem)

# The driver has only the 12c password verifier.
session.make_challenge = functools.partial(auth.make_challenge, verifier_type=auth.VFR_12C_SHA2)

database = Database(Path(sys.argv[1]), Path(sys.argv[2]))
tls = None
if (identity := database.work / "server.pem").exists():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(identity)
server = Server(
    "127.0.0.1",
    0,
    backend_factory=lambda: Session(database),
    field_version=FIELD_VERSIONS[database.control().get("release", 23)],
    ssl_context=tls,
)
# Without it, a reply of several packets waits for a delayed acknowledgement.
server._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print("listening on port", server.port, flush=True)
server.serve_forever()
