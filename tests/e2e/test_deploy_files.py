"""The files in deploy/, checked by the tools of the systems that they are for."""

import json
from pathlib import Path

import kubernetes_validate
import pytest

from harness import DEPLOY, eventually, free_address, run
from manifests import Pod, kustomized
from servers import Prometheus, read_yaml, write_yaml


def test_the_prometheus_rules_pass_their_unit_tests():
    run("promtool", "test", "rules", DEPLOY / "prometheus/rules.test.yaml")


def test_the_kubernetes_scrape_job_keeps_live_daemons_and_repeats_none_of_their_own_alerts(processes, alertmanager):
    def pod(name, port="tailspan", phase="Running", kind="ReplicaSet"):
        fields = {"name": name, "container_port_name": port, "phase": phase, "controller_kind": kind, "node_name": "n"}
        labels = {f"__meta_kubernetes_pod_{key}": value for key, value in fields.items()}
        return {"targets": [free_address()], "labels": labels}

    config = read_yaml(DEPLOY / "prometheus/kubernetes-scrape.yaml")
    (job,) = config["scrape_configs"]
    # Listed targets stand in for the cluster's, and go through the same relabelling.
    del job["kubernetes_sd_configs"]
    job["static_configs"] = [
        pod("service", port=Pod("Deployment").daemon["ports"][0]["name"]),
        pod("node", port=Pod("DaemonSet").daemon["ports"][0]["name"], kind="DaemonSet"),
        pod("another-port", port="http"),
        pod("evicted", phase="Failed"),
        pod("running-job", kind="Job"),
        pod("finished-job", phase="Succeeded", kind="Job"),
    ]
    # Each shipped alert, made to fire for every target.
    groups = read_yaml(DEPLOY / "prometheus/rules.yaml")["groups"]
    names = {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}
    rules = {"groups": [{"name": "all", "rules": [{"alert": name, "expr": "up"} for name in names]}]}
    config["rule_files"] = [str(write_yaml(processes.folder / "rules.yaml", rules))]
    config["global"] = Prometheus.QUICK
    config["alerting"]["alertmanagers"] = [{"static_configs": [{"targets": [alertmanager.address]}]}]
    Prometheus(processes, config)

    posted = {"TailspanSubagentFailed", "TailspanRunFailed", "TailspanRunStalled", "TailspanAgentLooping"}
    expected = {("service", name) for name in names} | {("node", name) for name in names - posted}

    def check():
        assert {(alert["labels"]["pod"], alert["labels"]["alertname"]) for alert in alertmanager.alerts()} == expected

    eventually(check)


@pytest.mark.parametrize("version", ["1.33", "1.37"])
def test_the_kubernetes_manifests_match_the_schemas(version):
    resources = kustomized()

    assert {resource["kind"] for resource in resources} == {"ConfigMap", "DaemonSet", "Deployment", "Job", "Namespace"}
    for resource in resources:
        kubernetes_validate.validate(resource, version, strict=True)


@pytest.mark.parametrize("kind", ["Job", "Deployment"])
def test_tailspan_is_a_native_sidecar_on_declared_volumes(kind):
    pod = Pod(kind)

    assert pod.daemon in pod.spec["initContainers"] and pod.daemon["restartPolicy"] == "Always"
    assert pod.daemon["securityContext"]["readOnlyRootFilesystem"]
    mounted = {mount["name"] for container in (pod.daemon, pod.agent) for mount in container["volumeMounts"]}
    assert mounted == {volume["name"] for volume in pod.spec["volumes"]}


def test_the_daemonset_has_no_capability_and_no_token_and_can_write_only_its_state():
    pod = Pod("DaemonSet")

    assert pod.spec["automountServiceAccountToken"] is False
    assert pod.spec["securityContext"]["runAsNonRoot"] and "runAsUser" not in pod.daemon["securityContext"]
    for container in pod.containers.values():
        rights = container["securityContext"]
        assert rights["capabilities"] == {"drop": ["ALL"]}
        assert rights["readOnlyRootFilesystem"] and rights["allowPrivilegeEscalation"] is False
        assert [mount["name"] for mount in container["volumeMounts"] if not mount.get("readOnly")] == ["state"]


def compose_services(*names):
    done = run("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json", *names)
    assert done.stderr == ""
    return json.loads(done.stdout)["services"]


def test_compose_finds_its_files_and_publishes_on_loopback_only():
    services = compose_services()

    assert set(services) == {"tailspan", "replay", "jaeger", "prometheus", "alertmanager", "grafana"}
    build = services["tailspan"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(volume["source"]).exists() for volume in service.get("volumes", []) if volume["type"] == "bind")


def test_compose_gives_grafana_the_dashboard_and_its_prometheus():
    services = compose_services()
    mounts = {volume["target"]: Path(volume["source"]) for volume in services["grafana"]["volumes"]}
    (provider,) = read_yaml(mounts["/etc/grafana/provisioning/dashboards/tailspan.yaml"])["providers"]
    (source,) = read_yaml(mounts["/etc/grafana/provisioning/datasources/tailspan.yaml"])["datasources"]
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])

    assert str(home.parent) == provider["options"]["path"]
    assert (mounts[str(home.parent)] / home.name).is_file()
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"


def test_compose_can_start_jaeger_alone():
    assert set(compose_services("jaeger")) == {"jaeger"}


def test_the_system_unit_is_valid_and_hardened(tailspan, tmp_path):
    # verify wants the program to exist.
    unit = tmp_path / "tailspan.service"
    shipped = DEPLOY / "systemd/tailspan.service"
    unit.write_text(shipped.read_text().replace("/usr/local/bin/tailspan", str(tailspan.binary)))

    # A misspelt setting is only a warning.
    assert run("systemd-analyze", "verify", unit).stderr == ""
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", shipped)


def test_the_user_unit_is_valid(tailspan, tmp_path):
    environment = {**tailspan.env, "XDG_RUNTIME_DIR": str(tmp_path)}

    done = run("systemd-analyze", "--user", "verify", DEPLOY / "systemd/user/tailspan.service", env=environment)

    assert done.stderr == ""


def test_the_workflows_pass_actionlint():
    run("actionlint", DEPLOY / "github-actions/claude-review.yaml", DEPLOY.parent / ".github/workflows/releases.yaml")
