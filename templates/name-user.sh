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
    mkdir -p -- "$classes"
    cat >"$classes/UnixSystem.java" <<JAVA
package com.sun.security.auth.module;
public class UnixSystem {
    public String getUsername() { return "$EUID"; }
    public long getUid() { return ${EUID}L; }
    public long getGid() { return $(id -g)L; }
    public long[] getGroups() { return new long[0]; }
}
JAVA
    # A JRE has no compiler, but Spark has Janino, whose main class moved in its release 3.1.
    compiler=org.codehaus.commons.compiler.samples.CompilerDemo
    [[ $(echo "$SPARK_HOME"/jars/janino-*) != */janino-3.0.* ]] || compiler=org.codehaus.janino.Compiler
    "$java" -XX:TieredStopAtLevel=1 -cp "$SPARK_HOME/jars/*" "$compiler" -d "$classes" \
        "$classes/UnixSystem.java" >&2
    patch=--patch-module=jdk.security.auth=
    [[ $("$java" -version 2>&1) != *'version "1.8'* ]] || patch=-Xbootclasspath/p:
    options+=" -Duser.name=$EUID \"$patch$classes\""
fi
printf %s "$options"
