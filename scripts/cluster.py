"""Runs `pglite train` on three Ray machines, each in a network namespace of its own. It needs Linux and iproute2.

python scripts/cluster.py [--crash-at FILE] SOURCE -o OUT [other options of train]

The namespaces share a bridge, and have no route to anything else. With --crash-at, the last machine loses its link and
all its processes a moment after FILE appears. It prints the run's seconds, and the bytes that each machine sent.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import internals

N_MACHINES = 3
PORT = 6379
STORE_BYTES = 400_000_000
PROGRAMS = Path(sys.executable).parent
# Whatever this script starts ends with it, and its namespaces and mounts are its own.
ISOLATED = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def ip(words: str) -> str:
    return subprocess.run(["ip", *words.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


def address(machine: int) -> str:
    return f"192.0.2.{machine + 1}"


def on(machine: int, program: str, *arguments: object) -> list[str]:
    return ["ip", "netns", "exec", f"machine{machine}", str(PROGRAMS / program), *map(str, arguments)]


def start_machines(folder: Path) -> None:
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)  # `ip netns` keeps its names there.
    ip("link add bridge0 up type bridge")
    for machine in range(N_MACHINES):
        name = f"machine{machine}"
        ip(f"netns add {name}")
        ip(f"link add {name} up master bridge0 type veth peer name eth0 netns {name}")
        for words in (f"address add {address(machine)}/24 dev eth0", "link set eth0 up", "link set lo up"):
            ip(f"-n {name} {words}")
        role = [f"--address={address(0)}:{PORT}"]
        if not machine:
            role = ["--head", f"--port={PORT}", "--include-dashboard=false", f"--temp-dir={folder}"]
        own = [f"--node-ip-address={address(machine)}", "--num-cpus=1", f"--object-store-memory={STORE_BYTES}"]
        subprocess.run(on(machine, "ray", "start", *role, *own), check=True, stdout=subprocess.DEVNULL)


def crash(machine: int) -> None:
    """The link goes first, so that the others hear nothing more, as when a machine loses power."""
    ip(f"link set machine{machine} down")
    for process in ip(f"netns pids machine{machine}").split():
        subprocess.run(["kill", f"-{signal.SIGKILL}", process], check=False)


def bytes_sent() -> list[int]:
    links = (json.loads(ip(f"-json -statistics link show machine{machine}")) for machine in range(N_MACHINES))
    return [link["stats64"]["rx"]["bytes"] for [link] in links]


def main() -> int:
    if os.getpid() != 1:
        return subprocess.run([*ISOLATED, sys.executable, *sys.argv], check=False).returncode
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--crash-at", type=Path)
    own, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory(
        dir="/tmp", ignore_cleanup_errors=True
    ) as folder:  # A socket's path must be short.
        os.environ.update(internals.cluster_environment(Path(folder)))
        start_machines(Path(folder))
        started = time.monotonic()
        joining = [f"--workers={N_MACHINES}", f"--ray-address={address(0)}:{PORT}"]
        with subprocess.Popen(on(0, "pglite", "train", *arguments, *joining), stdout=sys.stderr) as run:
            while own.crash_at is not None and run.poll() is None and not own.crash_at.exists():
                time.sleep(0.05)
            if own.crash_at is not None:
                time.sleep(0.2)
                crash(N_MACHINES - 1)
        print(json.dumps({"seconds": time.monotonic() - started, "bytes_sent": bytes_sent()}))
    return run.returncode


if __name__ == "__main__":
    sys.exit(main())
