import pytest

from sparkfit.base.errors import UsageError
from sparkfit.base.units import GIB
from sparkfit.platforms.yarn.site import YarnLimits, find_yarn_site, yarn_hardware


def write(path, properties):
    body = "".join(
        f"<property><name>yarn.{name}</name><value>\n {value} </value></property>"
        for name, value in properties.items()
    )
    path.write_text(f'<?xml version="1.0" encoding="UTF-8"?><configuration>{body}</configuration>')
    return path


def test_hadoops_defaults(tmp_path):
    site = write(tmp_path / "yarn-site.xml", {"nodemanager.resource.memory-mb": -1})
    assert yarn_hardware(site) == YarnLimits(8 * GIB, 8, GIB, 8 * GIB, 1, 4)


def test_limits_from_both_files(tmp_path):
    site = {
        "nodemanager.resource.memory-mb": 65536,
        "nodemanager.resource.detect-hardware-capabilities": "true",
        "scheduler.minimum-allocation-mb": 2048,
        "scheduler.maximum-allocation-mb": "${yarn.nodemanager.resource.memory-mb}",
        "scheduler.maximum-allocation-vcores": 16,
    }
    types = {"resource-types": "yarn.io/gpu", "resource-types.yarn.io/gpu.maximum-allocation": 4}
    write(tmp_path / "resource-types.xml", types)
    limits = yarn_hardware(write(tmp_path / "yarn-site.xml", site))
    assert limits == YarnLimits(64 * GIB, None, 2 * GIB, 64 * GIB, 1, 16, True)


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("maximum-allocation-mb", "8g", "no unit"),
        ("maximum-allocation-mb", "<", "not valid XML"),
        ("minimum-allocation-mb", 9000, "above its maximum"),
    ],
)
def test_bad_sites(tmp_path, name, value, complaint):
    with pytest.raises(UsageError, match=complaint):
        yarn_hardware(write(tmp_path / "yarn-site.xml", {f"scheduler.{name}": value}))


def test_the_site_is_found_through_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path / "empty"))
    monkeypatch.setenv("YARN_CONF_DIR", str(tmp_path))
    assert find_yarn_site() is None
    assert write(tmp_path / "yarn-site.xml", {}) == find_yarn_site()
