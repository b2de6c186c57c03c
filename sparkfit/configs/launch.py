"""What each reader returns: the settings that one place in a file gives to a job or a cluster."""

from copy import copy
from dataclasses import dataclass, field, replace

from sparkfit.base.findings import Finding
from sparkfit.configs.machines import Machines
from sparkfit.configs.origins import Origin, located
from sparkfit.configs.shell.text import Text
from sparkfit.spark import keys

ON_YARN = {keys.MASTER: "yarn", keys.DYNAMIC: "true"}  # as EMR and Dataproc set Spark up


@dataclass
class Launch:
    """A job or a cluster, before the other files that were given are applied to it.

    Attributes:
        place: Its `file:line`.
        origins: Where each setting is. Those of a command line get their lines later.
        implied: The settings that its platform makes unless it is told otherwise.
        unstated: The settings that something other than these files may make.
        unseen: Unknown words among the options, each of which may hold any setting.
        incomplete: Whether any setting that is not here may be made elsewhere.
        worker_files: The properties files of the worker that it runs on.
        on_own_worker: Whether its script starts a worker before it.
        loads_defaults: Whether Spark would read the spark-defaults.conf that was given.
        is_cluster: Whether its settings and machines are for the jobs in the other files too.
        is_vendors: Whether Spark and the plugin may be a platform's or an image's own builds.
        yarn_site: The YARN settings that come with it.
        nvidia_style: Whether it is a script that only sets NVIDIA's variables, and leaves the
            other settings to NVIDIA's run script.
    """

    place: str
    environment: dict[str, Text] = field(default_factory=dict)
    conf: dict[str, Text] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)
    implied: dict[str, str] = field(default_factory=dict)
    unstated: set[str] = field(default_factory=set)
    unseen: list[Text] = field(default_factory=list)
    incomplete: bool = False
    properties_files: list[Text] = field(default_factory=list)
    worker_files: list[Text] = field(default_factory=list)
    on_own_worker: bool = False
    loads_defaults: bool = True
    application: Text = ""
    arguments: tuple[Text, ...] = ()
    machines: Machines | None = None
    is_cluster: bool = False
    is_vendors: bool = False
    spark_version: str | None = None
    yarn_site: dict[str, Text] = field(default_factory=dict)
    nvidia_style: bool = False
    findings: list[Finding] = field(default_factory=list)

    @classmethod
    def on_platform(cls, place: str, implied: dict[str, str]) -> "Launch":
        """A managed cluster, which has its own Spark, and defaults that suit its machines."""
        return cls(place, implied=dict(implied), incomplete=True, is_cluster=True, is_vendors=True)

    def copy(self) -> "Launch":
        return replace(self, **{name: copy(value) for name, value in vars(self).items()})

    def put(self, key: str, value: Text, origin: Origin) -> None:
        self.conf[key], self.origins[key] = value, origin

    def report(self, finding: Finding, origin: Origin | None = None) -> None:
        self.findings.append(located(finding, [origin or self.place]))

    def add(self, stronger: "Launch") -> None:
        """Lay another launch over this one."""
        self.conf |= stronger.conf
        self.origins |= stronger.origins
        self.implied |= stronger.implied
        self.environment |= stronger.environment
        self.yarn_site |= stronger.yarn_site
        self.unstated |= stronger.unstated
        self.unseen += stronger.unseen
        self.findings += stronger.findings
        self.incomplete |= stronger.incomplete
        self.is_vendors |= stronger.is_vendors
        self.on_own_worker |= stronger.on_own_worker
        self.nvidia_style |= stronger.nvidia_style
        self.machines = stronger.machines or self.machines
        self.spark_version = stronger.spark_version or self.spark_version
        if stronger.application:
            self.application, self.arguments = stronger.application, stronger.arguments
