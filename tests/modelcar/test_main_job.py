"""From a Hub id to a pushed image, run as KServe runs it."""

import os
import time
from pathlib import Path

import openai
import pytest

from support.checkpoints import SMOL
from support.commands import (
    background,
    ovship,
    ovship_json,
    program,
    require_mount_namespaces,
    run,
    serving,
    wait_until,
)
from support.images import INIT_SCRIPT, SIDECAR_SCRIPT, unpacked


@pytest.fixture(scope="module")
def pushed(registry):
    reference = f"{registry}/smol:1"
    return reference, ovship_json("build", SMOL, "-t", reference, "--base", "host", "--push", "--plain-http")


def test_kserve_can_run_the_image_and_the_server_answers_through_its_link(pushed, tmp_path):
    require_mount_namespaces()
    root, config = unpacked(f"docker://{pushed[0]}", tmp_path)
    assert config["process"]["args"] == ["sh"]
    as_user = [program("chroot"), "--userspec=1010:1010", root]
    run(*as_user, "/bin/sh", "-c", INIT_SCRIPT)

    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o777)
    # A container's root is a mount of its own, which is why the link's target has no name outside.
    mounts = f"mount --bind {root} {tmp_path}/root && mount --bind {shared} {tmp_path}/root/mnt"
    sidecar = f'mkdir {tmp_path}/root && {mounts} && exec "$@"'
    as_user[-1] = tmp_path / "root"
    command = ["unshare", "--mount", "sh", "-c", sidecar, "sh", *as_user, "/bin/sh", "-c", SIDECAR_SCRIPT]
    with background(command, start_new_session=True) as process:
        try:
            wait_until((shared / "models").is_symlink)
            assert os.readlink(shared / "models") == f"/proc/{process.pid}/root/models"
            assert not Path(os.path.realpath(shared / "models")).exists()
            with serving(shared / "models") as (url, _):
                client = openai.OpenAI(base_url=f"{url}/v3", api_key="none")
                question = [{"role": "user", "content": "What is the capital of France?"}]
                reply = client.chat.completions.create(model=SMOL, messages=question, temperature=0, max_tokens=30)
        finally:
            os.killpg(process.pid, 9)
    assert "Paris" in reply.choices[0].message.content


def test_run_answers_from_the_stored_image(pushed):
    assert "Paris" in ovship("run", f"oci://{pushed[0]}", "What is the capital of France?", "--max-tokens", 30).stdout


def test_verify_takes_an_image(pushed):
    assert ovship_json("verify", pushed[0])["passed"]


def test_the_digest_depends_on_no_folder_time_umask_or_core_count(pushed, tmp_path):
    time.sleep(1)
    prefix = [program("taskset"), "--cpu-list", min(os.sched_getaffinity(0))]
    arguments = ("build", SMOL, "-t", "other:2", "--base", "host")
    again = ovship_json(
        *arguments, env={"OVSHIP_HOME": str(tmp_path / "é b")}, cwd=tmp_path, prefix=prefix, umask=0o077
    )
    assert again["digest"] == pushed[1]["digest"]
