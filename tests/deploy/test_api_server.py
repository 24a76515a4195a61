"""A real kube-apiserver, on loopback, takes the manifests. No controller runs, so no pod starts."""

import json
import secrets
import subprocess
from contextlib import suppress

import pytest
import requests
import yaml

from ovship.deploy.manifests import make_manifests
from ovship.deploy.options import DeployOptions
from support.commands import background, free_port, program, run, wait_until
from support.kserve import ROOT, RUNTIMES, VARIANTS, container_of, definitions, image, image_for, written

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def create(tmp_path_factory):
    """Posts YAML as it was written, under strict validation, and returns the answer."""
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    clients, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    (folder / "tokens.csv").write_text(f"{token},tests,1,system:masters\n")
    run("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
    etcd = [
        *(program("etcd"), f"--data-dir={folder}/etcd", "--unsafe-no-fsync"),
        *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}", f"--listen-peer-urls={peers}"),
        *(f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}"),
    ]
    server = [
        *(program("kube-apiserver"), f"--etcd-servers={clients}", f"--cert-dir={folder}", f"--secure-port={port}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *(f"--token-auth-file={folder}/tokens.csv", "--service-cluster-ip-range=10.0.0.0/24"),
        *(f"--service-account-{kind}-file={folder}/accounts.key" for kind in ("key", "signing-key")),
        *("--service-account-issuer=https://127.0.0.1", "--disable-admission-plugins=ServiceAccount"),
    ]
    session = requests.Session()
    session.trust_env, session.verify = False, str(folder / "apiserver.crt")
    session.headers.update({"Authorization": f"Bearer {token}", "Content-Type": "application/yaml"})

    def answers(path):
        assert process.poll() is None, (folder / "log").read_text()[-2000:]
        with suppress(OSError):
            return session.get(f"https://127.0.0.1:{port}{path}").ok
        return False

    def post(text, *, keep=False):
        document = yaml.safe_load(text) if isinstance(text, str) else text
        kind, version = document["kind"], document["apiVersion"]
        path = "/api/v1" if version == "v1" else f"/apis/{version}"
        if kind not in ("Namespace", "CustomResourceDefinition"):
            path += f"/namespaces/{document['metadata'].get('namespace', 'chat')}"
        query = {"fieldValidation": "Strict"} | ({} if keep else {"dryRun": "All"})
        body = text if isinstance(text, str) else json.dumps(text)
        return session.post(f"https://127.0.0.1:{port}{path}/{kind.lower()}s", body.encode(), params=query)

    with (
        (folder / "log").open("w") as log,
        background(etcd, stderr=subprocess.DEVNULL),
        background(server, stderr=log) as process,
        session,
    ):
        wait_until(lambda: answers("/readyz"))
        metadata = {"name": "chat", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        for document in [{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}, *definitions().values()]:
            assert (answer := post(document, keep=True)).ok, answer.text
        wait_until(lambda: answers("/apis/serving.kserve.io/v1beta1/inferenceservices"))
        wait_until(lambda: answers("/apis/serving.kserve.io/v1alpha1/servingruntimes"))
        yield post


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_manifests_and_their_pod_are_accepted(create, runtime, variant):
    result = make_manifests(image_for(runtime, "GPU"), DeployOptions(runtime=runtime, **VARIANTS[variant]))
    for text in result.text.split("\n---\n"):
        assert (answer := create(text)).status_code == 201, answer.text
    # A custom resource is checked only by its schema. A pod gets Kubernetes's own rules, and its restricted policy.
    predictor = result.documents[1]["spec"]["predictor"]
    spec = {key: value for key, value in predictor.items() if key != "model" and not key.endswith("Replicas")}
    spec = {key: value for key, value in spec.items() if not key.startswith("scale")}
    spec |= {"containers": [container_of(result.documents)], "volumes": result.documents[0]["spec"].get("volumes")}
    answer = create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "predictor"}, "spec": spec})
    assert answer.status_code == 201, answer.text


def test_names_that_look_like_other_types_stay_text(create):
    for text in make_manifests(image(), DeployOptions(name="y", service_account="1e3")).text.split("\n---\n"):
        assert (answer := create(text)).status_code == 201, answer.text


def test_an_unknown_field_is_refused(create):
    service = written(image())[1]
    service["spec"]["predictor"]["replicas"] = 2
    assert "unknown field" in create(service).json()["message"]


def test_the_example_job_is_accepted(create):
    answer = create((ROOT / "examples" / "indexed-job.yaml").read_text())
    assert answer.status_code == 201, answer.text
