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
    folders = [DEPLOY / "kubernetes", DEPLOY / "kubernetes/node"]
    return [item for folder in folders for item in yaml.safe_load_all(run("kustomize", "build", folder).stdout)]


def cluster_addresses(jaeger, alertmanager):
    return {
        "jaeger.observability:4318": jaeger.http,
        "https://jaeger.example.com": f"http://{jaeger.query}",
        "alertmanager.observability:9093": alertmanager.address,
    }


class Pod:
    """The pod of the shipped Job, Deployment or DaemonSet, with its fields filled in as the kubelet would."""

    NAMESPACE = "agents"
    NAME = "agent-x7k2p"
    NODE = "node-7"

    def __init__(self, kind):
        resources = kustomized()
        (workload,) = (resource for resource in resources if resource["kind"] == kind)
        template = workload["spec"]["template"]
        self.spec = template["spec"]
        self.containers = {each["name"]: each for each in self.spec["initContainers"] + self.spec["containers"]}
        self.daemon, self.agent = self.containers["tailspan"], self.containers.get("agent")
        self.config_maps = {resource["metadata"]["name"]: resource.get("data") for resource in resources}
        labels = dict(template["metadata"]["labels"])
        if kind == "Job":
            labels["batch.kubernetes.io/job-name"] = workload["metadata"]["name"]
        self.fields = {f"metadata.labels['{key}']": value for key, value in labels.items()}
        self.fields |= {"metadata.namespace": self.NAMESPACE, "metadata.name": self.NAME, "spec.nodeName": self.NODE}

    def daemon_variables(self):
        variables = {}
        for source in self.daemon["envFrom"]:
            variables |= self.config_maps[source["configMapRef"]["name"]]
        for entry in self.daemon["env"]:
            if "value" in entry:
                variables[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], entry["value"])
            else:
                variables[entry["name"]] = self.fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
        return variables

    def create(self, tailspan):
        """Lays out the image and the volumes, and runs the init containers that are not sidecars."""
        user = self.spec["securityContext"]
        self.container = Container(tailspan, (user["runAsUser"], user["runAsGroup"]))
        # The kubelet gives no hostPath to the pod's user.
        on_host = {volume["name"] for volume in self.spec["volumes"] if "hostPath" in volume}
        self.volumes = {
            mount["name"]: self.container.mount(mount["mountPath"], mount.get("readOnly") or mount["name"] in on_host)
            for mount in self.daemon["volumeMounts"]
        }
        for init in (each for each in self.spec["initContainers"] if each is not self.daemon):
            paths = {mount["mountPath"]: self.volumes[mount["name"]] for mount in init["volumeMounts"]}
            run(*(paths.get(word, word) for word in init["command"]))
        return self

    def start_daemon(self, addresses):
        """Returns once its probes pass."""
        (port,), self.listen = self.daemon["ports"], free_address()
        addresses = {**addresses, f"0.0.0.0:{port['containerPort']}": self.listen}
        process = self.container.start(*on_loopback([self.daemon["args"], self.daemon_variables()], addresses))
        for probe in ("startupProbe", "livenessProbe"):
            request = self.daemon[probe]["httpGet"]
            assert request["port"] == port["name"]
            eventually(lambda request=request: get(f"http://{self.listen}{request['path']}"))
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
