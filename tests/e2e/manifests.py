"""Runs what a manifest would run, with no container engine."""

import json
import os
import re

import yaml

from harness import DEPLOY, eventually, free_address, get, run


def on_loopback(settings, addresses):
    """The same arguments or variables, with each address replaced by that of a test's own server."""
    text = json.dumps(settings)
    for shipped, local in addresses.items():
        text = text.replace(shipped, local)
    for host in re.findall(r"(?:://|\b(?=0\.0\.0\.0))([\w.-]+)", text):
        assert host == "127.0.0.1", f"the test has no server for {host}"
    return json.loads(text)


def dockerfile(instruction):
    (argument,) = re.findall(rf"^{instruction} (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    return argument


class Container:
    """The image's files as a root directory, in which the user can write only to its volumes."""

    def __init__(self, tailspan, user=None):
        self.processes = tailspan.processes
        self.root = tailspan.processes.folder / "image"
        self.uid, self.gid = user or map(int, dockerfile("USER").split(":"))
        assert self.uid != 0
        run(DEPLOY / "assemble-image", tailspan.binary, self.root)

    def mount(self, path, read_only):
        folder = self.root / path.lstrip("/")
        folder.mkdir(parents=True, exist_ok=True)
        if os.geteuid() == 0 and not read_only:
            os.chown(folder, self.uid, self.gid)
        return folder

    def start(self, arguments, variables):
        if os.geteuid() == 0:
            enter = ["chroot", f"--userspec={self.uid}:{self.gid}", self.root]
        else:
            enter = ["unshare", f"--map-user={self.uid}", f"--map-group={self.gid}", f"--root={self.root}"]
        image_variables = dict(pair.split("=") for pair in dockerfile("ENV").split())
        command = [*enter, *json.loads(dockerfile("ENTRYPOINT")), *arguments]
        return self.processes.start(
            "tailspan", *command, env={"PATH": os.environ["PATH"], **image_variables, **variables}
        )


def kustomized():
    return list(yaml.safe_load_all(run("kustomize", "build", DEPLOY / "kubernetes").stdout))


class Pod:
    """The pod of the shipped Job or Deployment, with its fields filled in as the kubelet would."""

    NAMESPACE = "agents"
    NAME = "agent-x7k2p"

    def __init__(self, kind):
        resources = kustomized()
        (workload,) = (resource for resource in resources if resource["kind"] == kind)
        template = workload["spec"]["template"]
        self.spec = template["spec"]
        (self.sidecar,) = self.spec["initContainers"]
        (self.agent,) = self.spec["containers"]
        self.config_maps = {resource["metadata"]["name"]: resource.get("data") for resource in resources}
        labels = dict(template["metadata"]["labels"])
        if kind == "Job":
            labels["batch.kubernetes.io/job-name"] = workload["metadata"]["name"]
        self.fields = {f"metadata.labels['{key}']": value for key, value in labels.items()}
        self.fields |= {"metadata.namespace": self.NAMESPACE, "metadata.name": self.NAME}

    def sidecar_variables(self):
        variables = {}
        for source in self.sidecar["envFrom"]:
            variables |= self.config_maps[source["configMapRef"]["name"]]
        for entry in self.sidecar["env"]:
            if "value" in entry:
                variables[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], entry["value"])
            else:
                variables[entry["name"]] = self.fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
        return variables

    def start_sidecar(self, tailspan, addresses):
        """Returns once its probes pass."""
        user = self.spec["securityContext"]
        container = Container(tailspan, (user["runAsUser"], user["runAsGroup"]))
        self.volumes = {
            mount["name"]: container.mount(mount["mountPath"], mount.get("readOnly"))
            for mount in self.sidecar["volumeMounts"]
        }
        (port,), listen = self.sidecar["ports"], free_address()
        addresses = {**addresses, f"0.0.0.0:{port['containerPort']}": listen}
        process = container.start(*on_loopback([self.sidecar["args"], self.sidecar_variables()], addresses))
        for probe in ("startupProbe", "livenessProbe"):
            request = self.sidecar[probe]["httpGet"]
            assert request["port"] == port["name"]
            eventually(lambda request=request: get(f"http://{listen}{request['path']}"))
        return process

    def shared_volume(self):
        """Where the agent sees the volume that it shares with the sidecar, and where that is here."""
        (mount,) = (mount for mount in self.agent["volumeMounts"] if mount["name"] in self.volumes)
        return mount["mountPath"], self.volumes[mount["name"]]


def unit_command(path, specifiers, addresses):
    """A systemd unit's command and variables."""
    text = path.read_text()
    for specifier, value in specifiers.items():
        text = text.replace(specifier, str(value))
    (command,) = re.findall(r"^ExecStart=(.*)", text, re.MULTILINE)
    variables = dict(re.findall(r"^Environment=(\w+)=(.*)", text, re.MULTILINE))
    return on_loopback([command.split(), variables], addresses)
