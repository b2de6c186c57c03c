"""Spark's and RAPIDS' own rules, which hold for any job.

The values that the other packages pass around are exported here. The rules are in the modules.
"""

from sparkfit.base.version import version
from sparkfit.spark.conf import Conf, Draft
from sparkfit.spark.managers import Manager
from sparkfit.spark.site import Containers, Offer, Site, Stack

__all__ = ["Conf", "Containers", "Draft", "Manager", "Offer", "Site", "Stack", "version"]
