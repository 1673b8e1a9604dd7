"""A real Slurm on the hosts of a `Network`: `head` controls the nodes `n1` and `n2`."""

import re

from tests.cluster.launch import wait_until

# The nodes claim more cores and memory than there are, so that the examples fit as they are.
# No MPI is the default, as in a new Slurm. Short-lived credentials let a requeued job start sooner.
_SETTINGS = """
ClusterName=trial
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=15
StateSaveLocation=/tmp/state
SlurmdSpoolDir=/tmp/spool
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
NodeName=n[1-2] CPUs=32 RealMemory=65536
PartitionName=all Nodes=ALL Default=YES State=UP
"""
_ENDED = ("COMPLETED", "FAILED", "TIMEOUT", "CANCELLED", "NODE_FAIL")


class Slurm:
    def __init__(self, network):
        self.network, self.shared, self.login = network, network.shared, network["login"]
        folder = network.shared / "etc"
        (folder / "slurm.conf").write_text(_SETTINGS.format(folder=folder))
        for host in network.hosts.values():
            host.environment["SLURM_CONF"] = str(folder / "slurm.conf")
            host.environment["SCRATCH"] = str(network.shared / "scratch")

        head = network["head"]
        head.run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        head.start("munged", "-F", f"--socket={folder}/munge.socket", *files, log="head.log")
        wait_until((folder / "munge.socket").exists)
        head.start("slurmctld", "-D", log="head.log")
        for name in ("n1", "n2"):
            network[name].start("slurmd", "-D", log=f"{name}.log")
        wait_until(lambda: self.login.run("sinfo", "-ho", "%t", check=False).stdout == "idle\n")

    def submit(self, *arguments, env=None):
        """The job's number. Its output goes to `job.log`."""
        command = ["sbatch", "--parsable", "--output=job.log", *arguments]
        return self.login.run(*command, env=env).stdout.strip()

    def fact(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self.login.run("scontrol", "show", "job", job).stdout)[
            1
        ]

    def outcome(self, job, seconds=300):
        wait_until(lambda: self.fact(job, "JobState") in _ENDED, seconds, pause=1)
        return self.fact(job, "JobState")

    def log(self):
        return (self.shared / "job.log").read_text()
