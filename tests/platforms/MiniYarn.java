import java.nio.file.*;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** {@code MiniYarn GIVEN.xml RUNNING.xml}: one node, until it is killed. */
public class MiniYarn {
  public static void main(String[] args) throws Exception {
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      Runtime.getRuntime().halt(1); // the cluster's own threads would keep the JVM alive
    });
    YarnConfiguration conf = new YarnConfiguration();
    conf.addResource(new Path(args[0]));
    MiniYARNCluster cluster = new MiniYARNCluster("sparkfit", 1, 1, 1);
    cluster.init(conf);
    cluster.start();
    cluster.waitForNodeManagersToConnect(60_000);
    try (var out = Files.newOutputStream(Paths.get(args[1]))) {
      cluster.getConfig().writeXml(out);
    }
    System.out.println("YARN is ready");
    Thread.currentThread().join();
  }
}
