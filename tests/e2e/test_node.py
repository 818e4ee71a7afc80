"""The DaemonSet's own user, arguments and variables, on a node's logs."""

import json
from pathlib import Path

from harness import eventually, metric, stop, wait_for
from kubelet import ContainerLog, fragments, other_logs, print_other_lines
from manifests import Pod, cluster_addresses
from traces import Recording, assert_whole_run, stuck_stream


def is_open_in(process, path):
    return any(link.readlink() == path for link in Path(f"/proc/{process.pid}/fd").iterdir())


def test_an_agents_log_is_followed_through_rotations_and_an_upgrade_among_200_others(
    tailspan, processes, jaeger, alertmanager
):
    pod, showcase = Pod("DaemonSet").create(tailspan), Recording("showcase")
    pods, addresses = pod.volumes["pod-logs"], cluster_addresses(jaeger, alertmanager)
    others = other_logs(pods, 200)
    daemons = [pod.start_daemon(addresses)]
    agent = ContainerLog(pods, "agents", "review-1", "agent")
    ContainerLog(pods, "kube-system", "excluded").print(Recording("main-400").stream)
    # Long lines, so that rotations fall between the fragments of one.
    lines = [json.dumps({**json.loads(line), "padding": "x" * 40_000}) for line in showcase.stream.splitlines()]
    entries = [entry for line in lines for entry in fragments(line.encode())]

    for turn, start in enumerate(range(0, len(entries), len(entries) // 8 + 1)):
        if turn == 3:
            stop(daemons[-1])
        agent.write(entries[start : start + len(entries) // 8 + 1])
        agent.print(b"(node:1) a warning", "stderr")
        print_other_lines(others, turn)
        if turn != 3:
            # The kubelet leaves 10 s or more between two rotations, and compresses a part at the second.
            wait_for(lambda: is_open_in(daemons[-1], agent.path))
        for log in (agent, *others[:10]):
            log.rotate()
        if turn == 3:
            daemons.append(pod.start_daemon(addresses))

    identity = {
        "k8s.node.name": Pod.NODE,
        "k8s.namespace.name": "agents",
        "k8s.pod.name": "review-1",
        "k8s.pod.uid": agent.uid,
        "k8s.container.name": "agent",
    }
    root = eventually(lambda: assert_whole_run(jaeger.spans(identity), showcase.truth))
    for log in (agent, *others[:100]):
        log.delete_pod()
    wait_for(lambda: metric(pod.listen, "tailspan_files_watched") == 100)
    assert metric(pod.listen, "tailspan_lines_total") < len(lines)
    stop(daemons[-1])

    assert jaeger.services() == ["claude-code"] and jaeger.search() == [root.trace_id]
    (alert,) = alertmanager.alerts()
    assert alert["labels"]["alertname"] == "TailspanSubagentFailed"
    assert {key: alert["labels"][key.replace(".", "_")] for key in identity} == identity
    logged = [line for daemon in daemons for line in processes.logs[daemon].read_text().splitlines()]
    assert [line for line in logged if json.loads(line)["level"].lower() != "info" or "web-" in line] == []


def test_a_pods_deletion_ends_its_run_and_names_the_pod(tailspan, jaeger, alertmanager):
    pod = Pod("DaemonSet").create(tailspan)
    pod.start_daemon(cluster_addresses(jaeger, alertmanager))
    agent = ContainerLog(pod.volumes["pod-logs"], "agents", "review-1", "agent")
    agent.print(stuck_stream(failures=1))
    wait_for(lambda: jaeger.spans({"gen_ai.tool.call.id": "call_0"}))

    agent.delete_pod()

    (alert,) = wait_for(alertmanager.alerts)
    assert (alert["labels"]["alertname"], alert["labels"]["k8s_pod_name"]) == ("TailspanRunIncomplete", "review-1")
    assert alert["annotations"]["tool"] == "Bash"
