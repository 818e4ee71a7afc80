"""The files in deploy/, checked by the tools of the systems that they are for."""

import json
from pathlib import Path

import kubernetes_validate
import pytest

from harness import DEPLOY, free_address, run, wait_for
from manifests import Pod, kustomized
from servers import Prometheus, read_yaml


def test_the_prometheus_rules_pass_their_unit_tests():
    run("promtool", "test", "rules", DEPLOY / "prometheus/rules.test.yaml")


def test_the_kubernetes_scrape_job_keeps_only_live_sidecars_outside_jobs(processes):
    def pod(name, port="tailspan", phase="Running", kind="ReplicaSet"):
        fields = {"name": name, "container_port_name": port, "phase": phase, "controller_kind": kind}
        labels = {f"__meta_kubernetes_pod_{key}": value for key, value in fields.items()}
        return {"targets": [free_address()], "labels": labels}

    config = read_yaml(DEPLOY / "prometheus/kubernetes-scrape.yaml")
    (job,) = config["scrape_configs"]
    # Listed targets stand in for the cluster's, and go through the same relabelling.
    del job["kubernetes_sd_configs"]
    job["static_configs"] = [
        pod("service", port=Pod("Deployment").sidecar["ports"][0]["name"]),
        pod("another-port", port="http"),
        pod("evicted", phase="Failed"),
        pod("running-job", kind="Job"),
        pod("finished-job", phase="Succeeded", kind="Job"),
    ]
    prometheus = Prometheus(processes, config)

    targets = wait_for(lambda: prometheus.api("targets")["activeTargets"])
    assert [target["labels"]["pod"] for target in targets] == ["service"]


@pytest.mark.parametrize("version", ["1.33", "1.37"])
def test_the_kubernetes_manifests_match_the_schemas(version):
    resources = kustomized()

    assert sorted(resource["kind"] for resource in resources) == ["ConfigMap", "ConfigMap", "Deployment", "Job"]
    for resource in resources:
        kubernetes_validate.validate(resource, version, strict=True)


@pytest.mark.parametrize("kind", ["Job", "Deployment"])
def test_tailspan_is_a_native_sidecar_on_declared_volumes(kind):
    pod = Pod(kind)

    assert pod.sidecar["restartPolicy"] == "Always"
    assert pod.sidecar["securityContext"]["readOnlyRootFilesystem"]
    mounted = {mount["name"] for container in (pod.sidecar, pod.agent) for mount in container["volumeMounts"]}
    assert mounted == {volume["name"] for volume in pod.spec["volumes"]}


def compose_services(*names):
    done = run("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json", *names)
    assert done.stderr == ""
    return json.loads(done.stdout)["services"]


def test_compose_finds_its_files_and_publishes_on_loopback_only():
    services = compose_services()

    assert set(services) == {"tailspan", "replay", "jaeger", "prometheus", "alertmanager"}
    build = services["tailspan"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(volume["source"]).exists() for volume in service.get("volumes", []) if volume["type"] == "bind")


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


def test_the_workflow_passes_actionlint():
    run("actionlint", DEPLOY / "github-actions/claude-review.yaml")
