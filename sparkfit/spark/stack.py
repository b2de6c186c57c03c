"""The software versions that a job runs on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stack:
    """Software versions that suit one another. The plugin's fields are None on CPUs."""

    name: str
    spark: str
    scala: str
    java: int
    rapids: str | None = None
    cuda: str | None = None
    min_driver: str | None = None
    jars: tuple[str, ...] = ()  # Maven coordinates
    plugin_sparks: tuple[str, ...] = ()  # the Spark releases that the plugin starts on
    reason: str = ""

    @property
    def prebuilt(self) -> bool:
        """Whether the job runs in somebody else's image, which has all the software."""
        return self.name != "current"
