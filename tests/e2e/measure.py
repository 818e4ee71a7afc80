"""The figures for nodes and fleets in docs/deployment.md. It is no part of the suite: tests/e2e/run measure.py -s"""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import pytest

from harness import free_address, metric, processor_seconds, wait_for
from kubelet import OTHER_LINES, other_logs, print_other_lines
from manifests import Pod, cluster_addresses
from servers import Collector, Jaeger, exporter_flags
from traces import Recording

SECONDS = 20


def megabytes(process, field="VmHWM", file="status"):
    return int(re.search(rf"^{field}:\s*(\d+)", Path(f"/proc/{process.pid}/{file}").read_text(), re.M)[1]) / 1000


def paced(turns):
    began = time.monotonic()
    for turn in range(turns):
        time.sleep(max(0, began + SECONDS * turn / turns - time.monotonic()))
        yield turn


@pytest.mark.parametrize("lines_a_second", [0, 1, 10, 100])
def test_a_node_with_200_other_logs(tailspan, processes, jaeger, alertmanager, lines_a_second):
    pod = Pod("DaemonSet").create(tailspan)
    logs = other_logs(pod.volumes["pod-logs"], 200)
    for turn in range(len(OTHER_LINES)):
        print_other_lines(logs, turn)
    daemon = pod.start_daemon(cluster_addresses(jaeger, alertmanager))
    wait_for(lambda: metric(pod.listen, "tailspan_files_watched") == 200)
    time.sleep(1)
    began, used, logged = time.monotonic(), processor_seconds(daemon), processes.logs[daemon].read_text()

    # Ten logs at a time, since a node's programs do not write in step.
    for turn in paced(SECONDS * lines_a_second * 20):
        print_other_lines(logs[turn % 20 :: 20], turn // 20)
    time.sleep(max(0, began + SECONDS - time.monotonic()))

    share = (processor_seconds(daemon) - used) / (seconds := time.monotonic() - began)
    rate = 200 * lines_a_second * SECONDS / seconds
    print(f"\n{rate:.0f} lines a second: {share:.1%} of a core, {megabytes(daemon):.0f} MB")
    assert processes.logs[daemon].read_text() == logged
    assert metric(pod.listen, "tailspan_unread_bytes") < 1 << 20 and jaeger.services() == []


def test_fifty_live_daemons(tailspan, processes, streams):
    jaeger = Jaeger(processes, on_badger=True).start()
    gateway = Collector(processes, backend=jaeger.grpc, queue=False)
    collector = gateway.start()
    listens, flags = [free_address() for _ in range(50)], exporter_flags(gateway, "http/protobuf")
    # A folder each, or every daemon would be woken by every line.
    for number in range(50):
        (streams / str(number)).mkdir()
    daemons = [tailspan.watch(streams / str(n), *flags, state=str(n), listen=listens[n]) for n in range(50)]
    groups = {"daemons": daemons, "Collector": [collector], "Jaeger on Badger": [jaeger.process]}
    used = {name: sum(map(processor_seconds, group)) for name, group in groups.items()}
    runs = [Recording("showcase").copy(number).splitlines(keepends=True) for number in range(50)]

    for turn in paced(50 * len(runs[0])):
        with (streams / f"{turn % 50}/run.jsonl").open("ab") as file:
            file.write(runs[turn % 50][turn // 50])
    wait_for(lambda: all(metric(listen, "tailspan_runs_total") == 1 for listen in listens))
    wait_for(lambda: not any(metric(listen, "tailspan_outbox_spans") for listen in listens))
    spans = sum(metric(listen, "tailspan_spans_exported_total") for listen in listens)
    wait_for(lambda: metric(gateway.own_metrics, "otelcol_exporter_sent_spans") == spans)

    print(f"\n{spans:.0f} spans")
    for name, group in groups.items():
        milliseconds = 1000 * (sum(map(processor_seconds, group)) - used[name]) / spans
        memory = sum(megabytes(process, "Pss", "smaps_rollup") for process in group) / len(group)
        print(f"{name}: {milliseconds:.2f} ms of a core for each span, {memory:.0f} MB each")


@pytest.mark.parametrize(("queue", "spans_a_request"), [(False, 1), (True, 1), (True, 10)])
def test_a_gateway_under_full_load(tailspan, processes, jaeger, queue, spans_a_request):
    gateway = Collector(processes, backend=jaeger.grpc, queue=queue)
    collector = gateway.start()
    request = json.loads(tailspan.run("export", Recording("showcase").path, "--output", "-").stdout.splitlines()[0])
    ((scope,),) = (group["scopeSpans"] for group in request["resourceSpans"])
    spans, bodies = scope["spans"], []
    for start in range(0, len(spans) - spans_a_request + 1, spans_a_request):
        scope["spans"] = spans[start : start + spans_a_request]
        bodies.append(json.dumps(request).encode())

    def post(_):
        connection, count = HTTPConnection(gateway.http, timeout=30), 0
        while time.monotonic() < began + SECONDS / 4:
            connection.request("POST", "/v1/traces", bodies[count % len(bodies)], {"content-type": "application/json"})
            response = connection.getresponse()
            assert response.read() and response.status == 200
            count += 1
        return count

    began, used = time.monotonic(), processor_seconds(collector)
    with ThreadPoolExecutor(50) as pool:
        requests = sum(pool.map(post, range(50)))
    wait_for(lambda: metric(gateway.own_metrics, "otelcol_exporter_queue_size") == 0, timeout=120)

    rate, milliseconds = requests / (time.monotonic() - began), 1000 * (processor_seconds(collector) - used) / requests
    print(f"\n{rate:.0f} requests a second, {milliseconds:.2f} ms of a core each, {megabytes(collector):.0f} MB")
