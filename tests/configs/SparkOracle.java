import java.lang.reflect.*;
import java.nio.file.*;
import java.util.*;
import java.util.jar.*;

/**
 * Asks the real jars on the class path. Prints tab-separated lines.
 *
 * <p>{@code files FILE...}: each properties file as Java, then as Spark, loads it, in hex.
 * <p>{@code spark VALUE...} and {@code rapids VALUE...}: every registered key, and for each value
 * either "ok" or the reason it is rejected.
 */
public class SparkOracle {
  public static void main(String[] args) throws Exception {
    List<String> rest = Arrays.asList(args).subList(1, args.length);
    switch (args[0]) {
      case "files" -> { for (String file : rest) properties(file); }
      case "spark" -> spark(rest);
      default -> rapids(rest);
    }
    System.exit(0);
  }

  static void properties(String file) throws Exception {
    Properties loaded = new Properties();
    loaded.load(Files.newBufferedReader(Path.of(file)));
    var spark = org.apache.spark.util.Utils.getPropertiesFromFile(file);
    for (String key : loaded.stringPropertyNames()) {
      String java = loaded.getProperty(key);
      System.out.println(String.join("\t", file, hex(key), hex(java), hex(spark.apply(key))));
    }
  }

  static String hex(String text) {
    StringBuilder out = new StringBuilder();
    text.chars().forEach(unit -> out.append(String.format("%04x", unit)));
    return out.toString();
  }

  static void spark(List<String> values) throws Exception {
    // Entries register themselves when the object that declares them is loaded.
    for (String path : System.getProperty("java.class.path").split(":")) {
      if (!Path.of(path).getFileName().toString().startsWith("spark-")) continue;
      try (JarFile jar = new JarFile(path)) {
        for (JarEntry entry : Collections.list(jar.entries())) {
          if (!entry.getName().endsWith("$.class")) continue;
          String code = new String(jar.getInputStream(entry).readAllBytes(), "ISO-8859-1");
          if (code.contains("config/ConfigBuilder")) {
            Class.forName(entry.getName().replace(".class", "").replace('/', '.'));
          }
        }
      }
    }
    Object registry = module(Class.forName("org.apache.spark.internal.config.ConfigEntry$"));
    for (Object entry : List.copyOf(((Map<?, ?>) call(registry, "knownConfigs")).values())) {
      report(call(entry, "key"), call(entry, "valueConverter"), values);
      for (Object alias : list(call(entry, "alternatives"))) {
        report(alias, call(entry, "valueConverter"), values);
      }
    }
  }

  static void rapids(List<String> values) throws Exception {
    Object shims = module(Class.forName("com.nvidia.spark.rapids.ShimLoader$"));
    ClassLoader loader = (ClassLoader) call(shims, "getShimClassLoader");
    Object conf = module(loader.loadClass("com.nvidia.spark.rapids.RapidsConf$"));
    for (Object entry : list(call(conf, "registeredConfs"))) {
      report(call(entry, "key"), call(entry, "converter"), values);
    }
    Object overrides = module(loader.loadClass("com.nvidia.spark.rapids.GpuOverrides$"));
    for (String rules : List.of("expressions", "execs", "scans", "parts", "dataWriteCmds")) {
      for (Object rule : list(call(call(overrides, rules), "values"))) {
        System.out.println(call(rule, "confKey"));
      }
    }
  }

  @SuppressWarnings("unchecked")
  static void report(Object key, Object converter, List<String> values) {
    StringBuilder line = new StringBuilder(key.toString());
    for (String value : values) {
      String verdict = "ok";
      try {
        ((scala.Function1<String, ?>) converter).apply(value);
      } catch (Throwable error) {
        verdict = (error + " " + error.getCause()).replaceAll("\\s+", " ");
      }
      line.append('\t').append(verdict);
    }
    System.out.println(line);
  }

  static Object module(Class<?> type) throws Exception {
    return type.getField("MODULE$").get(null);
  }

  static Object call(Object target, String name) throws Exception {
    for (Class<?> type = target.getClass(); type != null; type = type.getSuperclass()) {
      for (Method method : type.getDeclaredMethods()) {
        boolean named = method.getName().equals(name) || method.getName().endsWith("$$" + name);
        if (named && method.getParameterCount() == 0) {
          method.setAccessible(true);
          return method.invoke(target);
        }
      }
    }
    return target.getClass().getMethod(name).invoke(target);
  }

  static List<Object> list(Object scalaCollection) {
    List<Object> items = new ArrayList<>();
    var iterator = ((scala.collection.Iterable<?>) scalaCollection).iterator();
    while (iterator.hasNext()) items.add(iterator.next());
    return items;
  }
}
