<?xml version="1.0"?>
<!-- What a YARN cluster needs in order to hand out GPUs. Each comment names the file to put it in. -->
<configuration>
  <!-- resource-types.xml -->
  <property><name>yarn.resource-types</name><value>yarn.io/gpu</value></property>

  <!-- capacity-scheduler.xml: the default calculator counts memory alone. -->
  <property>
    <name>yarn.scheduler.capacity.resource-calculator</name>
    <value>org.apache.hadoop.yarn.util.resource.DominantResourceCalculator</value>
  </property>

  <!-- yarn-site.xml, on each NodeManager: discovery. -->
  <property><name>yarn.nodemanager.resource-plugins</name><value>yarn.io/gpu</value></property>
  <property><name>yarn.nodemanager.resource-plugins.gpu.allowed-gpu-devices</name><value>auto</value></property>

  <!-- yarn-site.xml: isolation. Without it, every executor on a node takes GPU 0.
       container-executor.cfg also needs a [gpu] section with module.enabled=true, and [cgroups]. -->
  <property>
    <name>yarn.nodemanager.container-executor.class</name>
    <value>org.apache.hadoop.yarn.server.nodemanager.LinuxContainerExecutor</value>
  </property>
  <property><name>yarn.nodemanager.linux-container-executor.cgroups.mount</name><value>true</value></property>
  <property><name>yarn.nodemanager.linux-container-executor.cgroups.mount-path</name><value>/sys/fs/cgroup</value></property>
</configuration>
