"""The manifests, before a real API server. No kubelet runs, so pods are started by hand."""

import contextlib
import json
import os
import re
import subprocess

import pytest

from cluster import child_of, tool
from jobs import ONE_HOST, command, refusal, started, train, wait_until, weights

ODD_NAME = "a b'c\": $(HOME) $$ #"
SERVER = """
openssl genrsa -out accounts.key 2048
echo secret,admin,1,system:masters >tokens.csv
"$0/etcd" --data-dir etcd &
exec "$0/kube-apiserver" --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 \
  --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs \
  --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-key-file=accounts.key \
  --service-account-signing-key-file=accounts.key --service-account-issuer=https://localhost \
  --service-cluster-ip-range=10.96.0.0/24
"""
# A stand-in for Kubeflow's definition, which checks nothing. The pods' templates are checked apart.
TFJOB = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "tfjobs.kubeflow.org"},
    "spec": {
        "group": "kubeflow.org",
        "scope": "Namespaced",
        "names": {"plural": "tfjobs", "kind": "TFJob"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


@pytest.fixture(scope="module")
def kubectl(cluster):
    program = tool("kubernetes", "kubectl") or pytest.skip("it takes `scripts/setup cluster`")
    folder = cluster.new_folder()
    words = [
        program,
        "-s",
        "https://127.0.0.1:6443",
        "--token=secret",
        f"--cache-dir={folder}/cache",
    ]
    words.append(f"--certificate-authority={folder}/certs/apiserver.crt")

    def run(*more, **options):
        return cluster.run(*words, *more, as_root=True, **options)

    start = [*cluster.on(folder=folder, as_root=True), "sh", "-c", SERVER, program.parent]
    with subprocess.Popen(start, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: run("get", "namespace", "default", status=None).returncode == 0)
            yield run
        finally:
            api_server = child_of(server.pid)
            for pid in (child_of(api_server), api_server):
                os.kill(pid, 9)


def accepted(kubectl, text, **options):
    result = kubectl(
        "create", "--dry-run=server", "--validate=strict", "-f-", "-ojson", input=text, **options
    )
    documents = re.split(r"(?m)^(?=\{)", result.stdout)[1:]
    return {(item["kind"], item["metadata"]["name"]): item for item in map(json.loads, documents)}


def expanded(word, variables):
    """As the kubelet does it."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables[m[1]] if m[1] else "$", word)


def test_gpus_go_to_workers_and_the_token_stays_a_reference(cluster, kubectl):
    flags = ["--model=resnet50_v1.5", "--data_dir=/data/in", "--train_dir=/data/run", "--image=x"]
    printed = cluster.trainerd(
        "k8s", "--workers=3", "--num_ps=1", "--num_gpus=2", "--name=no", *flags
    )
    assert "ReadWriteMany" in printed.stderr
    items = accepted(kubectl, printed.stdout)
    assert items["Service", "no"]["spec"]["clusterIP"] == "None"
    assert items["PersistentVolumeClaim", "no"]["spec"]["accessModes"] == ["ReadWriteMany"]
    worker, ps = (
        items["Job", f"no-{role}"]["spec"]["template"]["spec"]["containers"][0]
        for role in ("worker", "ps")
    )
    assert worker["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert "nvidia.com/gpu" not in ps["resources"]["limits"]
    assert [mount["mountPath"] for mount in worker["volumeMounts"]] == ["/dev/shm", "/data"]
    assert worker["env"][0]["valueFrom"] == {"secretKeyRef": {"name": "no-token", "key": "token"}}
    accepted(kubectl, printed.stdout.replace("subdomain", "subdomian"), status=1)
    hiding = cluster.trainerd("k8s", *flags, "--train_dir=/usr/local/run", status=2)
    assert "Give --mount_path" in hiding.stderr


def test_a_tfjob_has_sound_pods(cluster, kubectl, job):
    kubectl("apply", "-f-", input=json.dumps(TFJOB))
    kubectl("wait", "--for=condition=established", "crd/tfjobs.kubeflow.org")
    text = cluster.trainerd(
        "k8s", "--kind=tfjob", "--model=lenet", "--image=x", "--num_ps=1"
    ).stdout
    replicas = accepted(kubectl, text)["TFJob", "trainerd-lenet"]["spec"]["tfReplicaSpecs"]
    assert list(replicas) == ["PS", "Worker"]
    for replica in replicas.values():
        template = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "a"}}
        assert accepted(kubectl, json.dumps(template | {"template": replica["template"]}))
        assert replica["template"]["spec"]["containers"][0]["name"] == "tensorflow"
        assert replica["template"]["metadata"]["annotations"] == {
            "sidecar.istio.io/inject": "false"
        }
        assert replica["restartPolicy"] == "ExitCode"

    # That policy restarts a pod only for a status of 128 or more.
    variables = replicas["Worker"]["template"]["spec"]["containers"][0]["env"]
    env = ONE_HOST | {one["name"]: one["value"] for one in variables if "value" in one}
    with started(job | {"num_batches": 10**6, "local_workers": 2}, env=env) as run:
        run.wait_for_step(1)
        run.process.terminate()
        assert run.wait() == 128 + 75
    train(job | {"data_dir": "/nowhere"}, env=env, status=2)


def test_kubeflows_sparse_cluster_is_refused_under_either_key():
    for key in ("sparseCluster", "cluster"):
        config = {key: {"worker": {"0": "a:1"}, "ps": []}, "task": {"type": "worker", "index": 0}}
        env = ONE_HOST | {"TF_CONFIG": json.dumps(config)}
        assert "Turn off enableDynamicWorker" in refusal({"model": "mlp"}, env=env)


def test_the_restricted_standard_admits_every_pod(cluster, kubectl):
    kubectl("create", "namespace", "strict")
    kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")
    kubectl("create", "serviceaccount", "default", "--namespace=strict")
    kubectl("apply", "-f-", input=json.dumps(TFJOB))
    kubectl("wait", "--for=condition=established", "crd/tfjobs.kubeflow.org")

    def pods(*more):
        flags = ["--model=lenet", "--image=x", "--num_ps=1", "--train_dir=/data/run", *more]
        for item in accepted(kubectl, cluster.trainerd("k8s", *flags).stdout).values():
            for holder in [item["spec"], *item["spec"].get("tfReplicaSpecs", {}).values()]:
                if "template" in holder:
                    pod = {"apiVersion": "v1", "kind": "Pod", "spec": holder["template"]["spec"]}
                    yield json.dumps(pod | {"metadata": {"name": "a", "namespace": "strict"}})

    assert len([accepted(kubectl, pod) for pod in [*pods(), *pods("--kind=tfjob")]]) == 4
    as_root = next(pods("--run_as_user=0"))
    refused = kubectl("create", "--dry-run=server", "-f-", input=as_root, status=1)
    assert "violates PodSecurity" in refused.stderr


def test_a_stop_or_an_eviction_is_no_failure_and_failures_count_by_pod(cluster, kubectl):
    text = cluster.trainerd("k8s", "--model=lenet", "--image=x", "--workers=3").stdout
    spec = accepted(kubectl, text)["Job", "trainerd-lenet-worker"]["spec"]
    assert spec["backoffLimitPerIndex"] == 6 and spec["backoffLimit"] > 10**9
    evicted, stopped, refused = spec["podFailurePolicy"]["rules"]
    assert (evicted["action"], evicted["onPodConditions"][0]["type"]) == (
        "Ignore",
        "DisruptionTarget",
    )
    assert (stopped["action"], stopped["onExitCodes"]["values"]) == ("Ignore", [75])
    assert (refused["action"], refused["onExitCodes"]["values"]) == ("FailJob", [2])


def test_the_pods_train_though_their_names_resolve_late(cluster, kubectl, cluster_job, exact):
    job = cluster_job | {"train_dir": cluster_job["train_dir"].with_name(ODD_NAME), "num_ps": 1}
    text = cluster.trainerd("k8s", "--workers=2", "--image=x", *command(job)[1:]).stdout
    pods = [
        (name, index, item["spec"]["template"]["spec"])
        for (kind, name), item in accepted(kubectl, text).items()
        if kind == "Job"
        for index in range(item["spec"]["completions"])
    ]
    with contextlib.ExitStack() as stack:
        runs, names = [], ""
        for number, (name, index, pod) in enumerate(pods, 1):
            (container,) = pod["containers"]
            values = {"secretKeyRef": "a secret", "fieldRef": str(index)}
            variables = {
                one["name"]: one.get("value") or values[next(iter(one["valueFrom"]))]
                for one in container["env"]
            }
            variables["HOME"] = "/run/home"  # The test hosts share their /tmp.
            words = [expanded(word, variables) for word in container["args"]]
            flags = dict(word.removeprefix("--").split("=", 1) for word in words)
            launcher = cluster.on(f"n{number}", *map("=".join, variables.items()))
            runs.append(stack.enter_context(cluster.started(flags, launcher)))
            names += f"10.77.0.{number} {name}-{index}.{pod['subdomain']}\n"
        wait_until(lambda: "waiting for worker 0" in runs[0].log)
        for hosts in cluster.top.glob("hosts-n*"):
            with hosts.open("a") as file:
                file.write(names)
        assert [run.wait() for run in runs] == [0, 0, 0]
    assert weights(job["train_dir"]) == exact
