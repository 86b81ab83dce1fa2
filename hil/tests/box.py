"""A lab's box in namespaces of its own: real systemd, the real installer, and an emulated stimulator."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from stimloop.hil.rig.trial_rig import TrialRig, until
from stimloop.service import places

HERE = Path(__file__).resolve().parent
PYTHON = f"/usr/bin/python3.{sys.version_info.minor}"  # one that the services' users can run
ENV = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8", "OMP_NUM_THREADS": "1"}
OFFLINE = ["PIP_NO_INDEX=1", "PIP_NO_BUILD_ISOLATION=0", "PIP_DISABLE_PIP_VERSION_CHECK=1"]  # 0 means on
UNSHARE = """echo $$ >"$0/cgroup.procs" && exec setpriv --pdeathsig KILL \
unshare --cgroup --mount --pid --net --ipc --uts --fork --kill-child --mount-proc bash "$@"
"""
EMULATOR = """[Service]
User=stimloop-gate
Environment=TMPDIR=/run/bench
ExecStart=/opt/stimloop/bin/stimloop emulate --dir /run/bench --device {}
"""


def cgroups():
    found = subprocess.run(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], capture_output=True, text=True)
    return next((each for each in found.stdout.split() if os.access(each, os.W_OK)), None)


class Box:
    def __init__(self, pid, folder):
        self.pid, self.root = pid, Path(f"/proc/{pid}/root")
        self.rig = TrialRig(folder, HERE / "rig.toml")  # its calls reach the installed sockets, as root
        for name in (places.GATE_SOCKET, places.DAEMON_SOCKET):
            (folder / name).symlink_to(self.path(places.INSTALLED_SOCKETS) / name)
        self.device('port = "/run/bench/stimulator"\nemulated = true\n')

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def run(self, *command, user=None, check=True, **options):
        enter = ["nsenter", "-t", str(self.pid), "--mount", "--pid", "--net", "--ipc", "--uts"]
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"] if user else []
        command = [*enter, *become, *map(str, command)]
        done = subprocess.run(command, env=ENV, capture_output=True, text=True, **options)
        assert check is None or (done.returncode == 0) == check, done.stdout + done.stderr
        return done.stdout + done.stderr

    def show(self, service, key):
        return self.run("systemctl", "show", f"stimloop-{service}", "--value", "-p", key).strip()

    def log(self, *matches):
        return [json.loads(line) for line in self.run("journalctl", "-qo", "json", *matches).splitlines()]

    def borrow_libraries(self):
        """Let pip find every dependency in place, since there is no network."""
        self.run(PYTHON, "-m", "venv", "--without-pip", "/opt/stimloop")
        site = next(self.path("/opt/stimloop/lib").glob("*/site-packages"))
        (site / "borrowed.pth").write_text("/opt/libraries\n")

    def install(self, *arguments, env=(), check=True):
        return self.run("env", *OFFLINE, *env, "/run/source/deploy/install", *arguments, check=check)

    def device(self, table):
        """Put this [device] table in /run/bench/rig.toml."""
        rig = self.rig.folder / "rig.toml"
        rig.write_text(
            re.sub(r"(?s)\[device\].*?\n(?=\[)", lambda _: f"[device]\n{table}\n", rig.read_text())
        )

    def plug_in(self, device="serial"):
        """It runs as the gate's user, so that its pseudo-terminal is owned as udev would leave a port."""
        announced = self.rig.folder / "device.toml"
        announced.unlink(missing_ok=True)
        self.path("/run/units/emulator.service").write_text(EMULATOR.format(device))
        self.run("sh", "-c", "systemctl daemon-reload && systemctl restart emulator")
        until(announced.exists)
        return announced.read_text().removeprefix("[device]\n")

    def drop_in(self, service, *lines):
        path = self.path(f"/etc/systemd/system/stimloop-{service}.service.d/test.conf")
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(["[Service]", *lines, ""]))

    def answer(self, service):
        with suppress(ValueError):
            return self.rig.gate("status") if service == "gate" else self.rig.client.status()

    def strike(self, service, how):
        """Signal a service's own process, and return the seconds until its successor answers."""
        pid, began_s = self.show(service, "MainPID"), time.monotonic()
        self.run("sh", "-c", f"kill -{how} {pid}")
        until(lambda: not self.path(f"/proc/{pid}").exists())
        until(lambda: self.answer(service))
        return time.monotonic() - began_s


@contextmanager
def booted():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stimloop-")))
        folder.chmod(0o777)
        cgroup = Path(tempfile.mkdtemp(prefix="stimloop-", dir=cgroups()))
        cgroup.chmod(0o755)
        stack.callback(until, lambda: _remove(cgroup))
        boot = [HERE / "boot.sh", HERE.parents[1], sysconfig.get_path("purelib"), folder]
        command = ["sh", "-c", UNSHARE, cgroup, *boot]
        process = stack.enter_context(subprocess.Popen(command, env=ENV, stdin=subprocess.DEVNULL))
        stack.callback(process.send_signal, signal.SIGKILL)

        def running():
            assert process.poll() is None, "systemd did not start"
            for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
                # By its name too: until the mounts are made, that path is this machine's own.
                named = Path(f"/proc/{pid}/comm").read_text() == "systemd\n"
                if named and Path(f"/proc/{pid}/root/run/systemd/journal/socket").exists():
                    return int(pid)

        box = Box(until(running), folder)
        stack.enter_context(box.rig)
        yield box


def _remove(cgroup):
    with suppress(OSError):  # until the last process has gone
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
        return True
