#!/usr/bin/env bash
# Prints the JAVA_TOOL_OPTIONS under which Spark starts for this user, as in a container that was
# given any user id. A user who has a passwd entry and a home folder needs nothing added.
#
# usage: SPARK_HOME=FOLDER name-user.sh TEMPORARY_FOLDER
set -euo pipefail
folder=$1 options=${JAVA_TOOL_OPTIONS:-}
IFS=: read -r name _ _ _ _ home _ < <(getent passwd "$EUID") || true

# Ivy keeps its cache in Java's home folder, which is the one in the passwd entry.
if [[ ! -w $home && $options != *-Duser.home=* ]]; then
    [[ -w ${HOME:-} ]] && home=$HOME || home=$folder
    options+=" \"-Duser.home=$home\""
fi

# Hadoop's login fails if the JDK's UnixSystem finds no name, even with HADOOP_USER_NAME set.
# Only root can add a passwd entry, so that class is replaced by one that gives the id as the name.
if [[ ! $name && $options != *sparkfit-user* ]]; then
    classes=$folder/sparkfit-user java=${JAVA_HOME:+$JAVA_HOME/bin/}java
    source=$classes/com/sun/security/auth/module/UnixSystem.java
    mkdir -p -- "${source%/*}"
    cat >"$source" <<JAVA
package com.sun.security.auth.module;
public class UnixSystem {
    public String getUsername() { return "$EUID"; }
    public long getUid() { return ${EUID}L; }
    public long getGid() { return $(id -g)L; }
    public long[] getGroups() { return new long[0]; }
}
JAVA
    # A JRE has no compiler, but Spark has Janino. A script calls it, because its own command
    # line fails in the release that Spark 3.0 has.
    "$java" -XX:TieredStopAtLevel=1 -cp "$SPARK_HOME/jars/*" \
        org.codehaus.commons.compiler.samples.ScriptDemo -pn source -pt java.io.File \
        -te java.lang.Exception '
        org.codehaus.janino.Compiler janino = new org.codehaus.janino.Compiler();
        janino.setIClassLoader(new org.codehaus.janino.ClassLoaderIClassLoader());
        janino.compile(new java.io.File[] {source});
        ' "$source" >/dev/null
    patch=--patch-module=jdk.security.auth=
    [[ $("$java" -version 2>&1) != *'version "1.8'* ]] || patch=-Xbootclasspath/p:
    options+=" -Duser.name=$EUID \"$patch$classes\""
fi
printf %s "$options"
