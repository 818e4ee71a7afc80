"""Writes, rotates and removes /var/log/pods as the kubelet and containerd do, with their modes."""

import gzip
import json
import os
import shutil
import uuid
from datetime import UTC, datetime, timedelta

FRAGMENT_BYTES = 16 << 10
MAX_FILES = 5

# What other programs print. Several use the keys and words of agents' streams.
OTHER_LINES = [
    '10.2.0.7 - - [01/Jan/2026:00:00:00 +0000] "GET /api/orders/4711 HTTP/1.1" 200 512 "-" "Mozilla/5.0 (X11; Linux)"',
    'I0101 00:00:00.000000       1 controller.go:212] "Reconciled" namespace="shop" name="web" duration="12ms"',
    'level=info ts=2026-01-01T00:00:00Z caller=main.go:88 msg="request done" status=200 map={"open": [',
    "\tat com.example.shop.Refund.apply(Refund.java:42)",
    json.dumps({"level": "info", "ts": 1767225600.1, "msg": "request done", "path": "/api/orders", "status": 200}),
    json.dumps({"type": "error", "message": "upstream timed out", "timestamp": "2026-01-01T00:00:00Z"}),
    json.dumps({"type": "user", "message": "signed in", "session_id": "4711", "timestamp": "2026-01-01T00:00:00Z"}),
    json.dumps({"type": "result", "status": "success", "job": "backup", "timestamp": "2026-01-01T00:00:00Z"}),
    json.dumps({"type": "user.created", "data": {"name": "Zoë"}, "timestamp": "2026-01-01T00:00:00Z"}),
    json.dumps({"type": "system", "message": "started", "sessionId": "4711", "uuid": "0b5c"}),
]


def fragments(line, stream="stdout"):
    """The log's own lines for one line that a container prints."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")
    pieces = [line[start : start + FRAGMENT_BYTES] for start in range(0, len(line), FRAGMENT_BYTES)]
    tags = ["P"] * (len(pieces) - 1) + ["F"]
    return [f"{now} {stream} {tag} ".encode() + piece + b"\n" for tag, piece in zip(tags, pieces, strict=True)]


class ContainerLog:
    def __init__(self, pods, namespace, pod, container="app", restarts=0, uid=None):
        self.uid, self.rotations = uid or str(uuid.uuid4()), 0
        self.path = pods / f"{namespace}_{pod}_{self.uid}" / container / f"{restarts}.log"
        pods.chmod(0o750)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.reopen()

    def reopen(self):
        self.file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o640)

    def write(self, entries):
        for entry in entries:
            os.write(self.file, entry)

    def print(self, output, stream="stdout"):
        self.write(entry for line in output.splitlines() for entry in fragments(line, stream))

    def rotate(self):
        """Drops the oldest parts, compresses the others, and only then renames the current one."""
        parts = sorted(self.path.parent.glob(f"{self.path.name}.*"))
        for part in parts[: -(MAX_FILES - 2)]:
            part.unlink()
        for part in (part for part in parts[-(MAX_FILES - 2) :] if part.suffix != ".gz"):
            packed = part.with_name(f"{part.name}.tmp")
            packed.write_bytes(gzip.compress(part.read_bytes(), 1))
            packed.rename(f"{part}.gz")
            part.unlink()
        # The name has whole seconds, and a test rotates faster than the kubelet.
        self.rotations += 1
        self.path.rename(f"{self.path}.{datetime.now(UTC) + timedelta(seconds=self.rotations):%Y%m%d-%H%M%S}")
        os.close(self.file)
        self.reopen()

    def delete_pod(self):
        os.close(self.file)
        shutil.rmtree(self.path.parents[1])


def other_logs(pods, count):
    return [ContainerLog(pods, "shop", f"web-{number}") for number in range(count)]


def print_other_lines(logs, turn):
    for number, log in enumerate(logs):
        log.print(OTHER_LINES[(number + turn) % len(OTHER_LINES)].encode(), "stderr" if turn % 7 == 6 else "stdout")
