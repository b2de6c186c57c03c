"""Ask a standalone master which port its web UI is on. Run by spark-submit.

    ask_master.py ANSWER_FILE SECONDS HOST:PORT...

The answer is a JSON object that has, for each endpoint, either the port or an error message.
sparkfit then reads the master's state from the web UI. The RPC that returns that state is not
enough, because it leaves out which resources are in use.
"""

import json
import sys
from pathlib import Path
from typing import Any


def ui_port(jvm: Any, endpoint: str, seconds: str) -> int:
    spark = jvm.org.apache.spark
    conf = spark.SparkConf().set("spark.rpc.askTimeout", f"{seconds}s")
    conf.set("spark.rpc.lookupTimeout", f"{seconds}s")
    security = spark.SecurityManager(conf, jvm.scala.Option.empty(), None)
    # The last argument selects client mode, in which the RpcEnv listens on no port.
    rpc = spark.rpc.RpcEnv.create("sparkfit", "localhost", 0, conf, security, True)
    address = spark.rpc.RpcAddress.fromSparkURL(f"spark://{endpoint}")
    name = "org.apache.spark.deploy.master.MasterMessages$BoundPortsRequest$"
    request = spark.util.Utils.classForName(name, True, False).getField("MODULE$").get(None)
    master = rpc.setupEndpointRef(address, "Master")
    return int(master.askSync(request, jvm.scala.reflect.ClassTag.AnyRef()).webUIPort())


def main(answer: str, seconds: str, *endpoints: str) -> None:
    from py4j.protocol import Py4JJavaError
    from pyspark.java_gateway import launch_gateway

    jvm = launch_gateway().jvm  # type: ignore[no-untyped-call]
    replies: dict[str, int | str] = {}
    for endpoint in endpoints:
        try:
            replies[endpoint] = ui_port(jvm, endpoint, seconds)
        except Py4JJavaError as error:
            cause = error.java_exception
            while cause.getCause():
                cause = cause.getCause()
            replies[endpoint] = cause.toString().splitlines()[0]
    Path(f"{answer}.part").write_text(json.dumps(replies))
    Path(f"{answer}.part").rename(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
