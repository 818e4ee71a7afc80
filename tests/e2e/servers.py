"""The real servers, on loopback, and a receiver for webhooks."""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request

import yaml

from harness import DEPLOY, eventually, free_address, get, get_json, wait_for
from traces import spans_of


def read_yaml(path):
    return yaml.safe_load(path.read_text())


def write_yaml(path, value):
    path.write_text(yaml.safe_dump(value))
    return path


def otlp_receiver(grpc, http):
    return {"otlp": {"protocols": {"grpc": {"endpoint": grpc}, "http": {"endpoint": http}}}}


class Jaeger:
    """The demo's configuration on loopback, with the memory store unless `on_badger`.

    It has its addresses before it starts. With no batching, a span can be read once it is acknowledged.
    """

    def __init__(self, processes, on_badger=False):
        self.processes, self.on_badger = processes, on_badger
        self.grpc, self.http, self.query = free_address(), free_address(), free_address()
        self.endpoint = f"http://{self.http}"

    def start(self):
        config, folder = read_yaml(DEPLOY / "demo/jaeger.yaml"), self.processes.folder
        config["receivers"] = otlp_receiver(self.grpc, self.http)
        (store,) = config["extensions"]["jaeger_storage"]["backends"].values()
        badger = {**store.pop("badger"), "directories": dict.fromkeys(["keys", "values"], str(folder / "badger"))}
        store.update({"badger": badger} if self.on_badger else {"memory": {"max_traces": 1000}})
        config["extensions"]["jaeger_query"].update(http={"endpoint": self.query}, grpc={"endpoint": free_address()})
        config["service"]["telemetry"] = {"metrics": {"level": "none"}, "logs": {"level": "warn"}}
        self.process = self.processes.start("jaeger", "jaeger", "--config", write_yaml(folder / "jaeger.yaml", config))
        eventually(lambda: get(f"http://{self.query}/api/v3/services"))
        wait_for(lambda: refuses_get(self.http))
        return self

    def services(self):
        return get_json(f"http://{self.query}/api/v3/services").get("services", [])

    def search(self, tags=None, since=1):
        """The ids of the traces that the UI's search finds."""
        query = {
            "service": "claude-code",
            "tags": json.dumps(tags or {}),
            "start": int(since * 1e6),
            "end": int((time.time() + 3600) * 1e6),
            "limit": 1000,
        }
        return [trace["traceID"] for trace in get_json(f"http://{self.query}/api/traces?{urlencode(query)}")["data"]]

    def trace(self, trace_id):
        return spans_of(get_json(f"http://{self.query}/api/v3/traces/{trace_id}")["result"])

    def ui_view(self, trace_id):
        """The trace as the UI gets it, with Jaeger's warnings."""
        return get_json(f"http://{self.query}/api/traces/{trace_id}")["data"]

    def spans(self, tags=None):
        return [span for trace_id in self.search(tags) for span in self.trace(trace_id)]


def refuses_get(otlp_address):
    """An OTLP receiver that is up answers a GET with 405."""
    try:
        get(f"http://{otlp_address}/v1/traces")
    except HTTPError as error:
        return error.code == 405
    return False


class Collector:
    """The shipped gateway, moved to loopback and a temporary folder."""

    def __init__(self, processes, backend, metrics_backend=None, queue=True):
        self.processes, self.backend, self.metrics_backend, self.queue = processes, backend, metrics_backend, queue
        self.grpc, self.http, self.own_metrics = free_address(), free_address(), free_address()

    def start(self):
        folder, shipped = self.processes.folder, DEPLOY / "collector/gateway.yaml"
        telemetry = read_yaml(shipped)["service"]["telemetry"]
        host, port = self.own_metrics.split(":")
        (reader,) = telemetry["metrics"]["readers"]
        reader["pull"]["exporter"]["prometheus"].update(host=host, port=int(port))
        overrides = {
            "receivers": otlp_receiver(self.grpc, self.http),
            "extensions": {"file_storage": {"directory": str(folder / "queue")}},
            "service": {"telemetry": telemetry},
        }
        files = [shipped, write_yaml(folder / "collector.yaml", overrides)]
        variables = {"PATH": os.environ["PATH"], "BACKEND_ENDPOINT": self.backend}
        if not self.queue:
            files.append(DEPLOY / "collector/no-queue.yaml")
        if self.metrics_backend:
            files.append(DEPLOY / "collector/metrics.yaml")
            variables["METRICS_ENDPOINT"] = self.metrics_backend
        process = self.processes.start("collector", "collector", *(f"--config={file}" for file in files), env=variables)
        wait_for(lambda: refuses_get(self.http))
        return process


class MetricsBackend:
    """Takes metrics over OTLP and no spans, and serves them for scraping.

    Jaeger's binary is a distribution of the Collector, and has its Prometheus exporter.
    """

    def __init__(self, processes):
        self.grpc, self.http, self.scraped = free_address(), free_address(), free_address()
        config = {
            "receivers": otlp_receiver(self.grpc, self.http),
            "exporters": {"prometheus": {"endpoint": self.scraped}},
            "service": {
                "pipelines": {"metrics": {"receivers": ["otlp"], "exporters": ["prometheus"]}},
                "telemetry": {"metrics": {"level": "none"}, "logs": {"level": "warn"}},
            },
        }
        processes.start("metrics", "jaeger", "--config", write_yaml(processes.folder / "metrics.yaml", config))
        eventually(lambda: get(f"http://{self.scraped}/metrics"))


def exporter_flags(server, protocol):
    return ["--protocol", protocol, "--endpoint", f"http://{server.grpc if protocol == 'grpc' else server.http}"]


class Receiver:
    """Keeps the JSON bodies that are posted to it."""

    def __init__(self):
        bodies = self.bodies = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
                self.send_response(200)
                self.end_headers()

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.address}/hook"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.server.shutdown()
        self.server.server_close()


class SlowLink:
    """Passes each request on after `delay(body)` seconds, also if its sender has given up by then."""

    def __init__(self, backend, delay):
        is_holding = self.is_holding = threading.Event()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                if seconds := delay(body):
                    is_holding.set()
                    time.sleep(seconds)
                get(Request(backend + self.path, body, {"content-type": self.headers["content-type"]}))
                self.send_response(200)
                self.end_headers()

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        # So that closing waits for the requests that are held.
        self.server.daemon_threads = False
        self.endpoint = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.server.shutdown()
        self.server.server_close()


class Alertmanager:
    """The demo's configuration, with a webhook added to its receiver."""

    def __init__(self, processes, receiver, resolve_timeout="5m", **route):
        self.address, self.receiver = free_address(), receiver
        config = read_yaml(DEPLOY / "demo/alertmanager.yaml")
        config["global"] = {"resolve_timeout": resolve_timeout}
        config["route"].update(route)
        config["receivers"][0]["webhook_configs"] = [{"url": receiver.url}]
        processes.start(
            "alertmanager",
            "prometheus-alertmanager",
            f"--config.file={write_yaml(processes.folder / 'alertmanager.yaml', config)}",
            f"--storage.path={processes.folder / 'alertmanager'}",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        )
        eventually(lambda: get(f"http://{self.address}/-/ready"))

    def alerts(self):
        return get_json(f"http://{self.address}/api/v2/alerts")

    def notified(self):
        """The alerts that it has passed on to its receiver."""
        return [alert for body in self.receiver.bodies for alert in body["alerts"]]


class Prometheus:
    QUICK = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}

    def __init__(self, processes, config):
        self.address = free_address()
        processes.start(
            "prometheus",
            "prometheus",
            f"--config.file={write_yaml(processes.folder / 'prometheus.yaml', config)}",
            f"--storage.tsdb.path={processes.folder / 'prometheus'}",
            f"--web.listen-address={self.address}",
        )
        eventually(lambda: get(f"http://{self.address}/-/ready"))

    @classmethod
    def with_shipped_rules(cls, processes, target, alertmanager, **job):
        """The demo's configuration, at a quicker pace, and with `job` over its own job's settings."""
        text = (DEPLOY / "demo/prometheus.yaml").read_text()
        config = yaml.safe_load(
            text.replace("tailspan:9464", target).replace("alertmanager:9093", alertmanager.address)
        )
        config["global"] = cls.QUICK
        config["scrape_configs"][0].update(job)
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        prometheus = cls(processes, config)
        wait_for(lambda: prometheus.api("alertmanagers")["activeAlertmanagers"])
        wait_for(lambda: prometheus.query("up == 1"))
        return prometheus

    def api(self, path, **parameters):
        return get_json(f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}")["data"]

    def query(self, expression):
        return self.api("query", query=expression)["result"]

    def alerts_after_next_evaluation(self):
        """The names of the pending and firing alerts, once every rule has seen what is stored now."""

        def evaluations():
            return {group["lastEvaluation"] for group in self.api("rules")["groups"]}

        # The first to finish may have begun before this call.
        for _ in range(2):
            before = evaluations()
            wait_for(lambda before=before: not evaluations() & before)
        return [alert["labels"]["alertname"] for alert in self.api("alerts")["alerts"]]
