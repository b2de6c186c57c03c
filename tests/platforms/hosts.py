"""Several hosts on one machine, as network namespaces."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass


@dataclass
class Host:
    address: str = "127.0.0.1"
    enter: tuple = ()


@contextmanager
def namespaces():
    """Three hosts on a bridge, which is in the first of them and not in the machine's network."""
    names = [f"sparkfit-{os.getpid()}-{n}" for n in range(3)]

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    with ExitStack() as stack:
        for n, name in enumerate(names):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
            if n:
                ip(f"-n {names[0]} link add to{n} type veth peer name eth netns {name}")
                ip(f"-n {names[0]} link set to{n} master eth up")
            else:
                ip(f"-n {name} link add eth type bridge")
            ip(f"-n {name} address add 10.77.0.{n + 1}/24 dev eth")
            ip(f"-n {name} link set eth up")
            ip(f"-n {name} link set lo up")
        yield [Host(f"10.77.0.{n + 1}", ("ip", "netns", "exec", x)) for n, x in enumerate(names)]
