# shellcheck shell=bash
# Starting, awaiting and stopping background processes.

WAIT_SECONDS=${LEASEHOLD_WAIT_SECONDS:-180}

# The host whose daemons these functions manage. on_worker overrides it.
HOST_DIR=$DIR

# spawn NAME COMMAND...: an argument must name a path under $DIR; see is_running.
spawn() {
  local name=$1
  shift
  if has_node; then set -- nsenter --net="$HOST_NET" "$@"; fi
  (
    set -m # A process group of its own, so that Ctrl-C on the caller spares it.
    # Go's collector, run a quarter as often, leaves more of a small machine's CPU to the tests.
    GOGC=400 nohup "$@" </dev/null >>"$HOST_DIR/logs/$name.log" 2>&1 &
    echo $! >"$HOST_DIR/pids/$name"
  )
}

daemons() { ls "$HOST_DIR/pids" 2>/dev/null || true; }

pid_of() { cat "$HOST_DIR/pids/$1" 2>/dev/null; }

command_line() {
  if [[ -d /proc/self ]]; then tr '\0' ' ' <"/proc/$1/cmdline"; else ps -ww -o args= -p "$1"; fi
}

# Pids get reused, so a process is ours only if its command line names our directory.
is_running() {
  local pid
  pid=$(pid_of "$1") && [[ $(command_line "$pid" 2>/dev/null) == *"$DIR/"* ]]
}

is_stopped() { ! is_running "$1"; }

stop_daemon() {
  if is_running "$1"; then kill -9 "$(pid_of "$1")" 2>/dev/null || true; fi
  await "$1 to exit" is_stopped "$1"
}

# For a daemon that the cluster is live without.
retire_daemon() {
  stop_daemon "$1"
  rm -f "$HOST_DIR/pids/$1"
}

stop_all_daemons() {
  local name
  for name in $(daemons); do stop_daemon "$name"; done
}

# await WHAT COMMAND...: polls until COMMAND succeeds.
await() {
  local what=$1 deadline=$((SECONDS + WAIT_SECONDS)) output
  shift
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) ||
      die "waited ${WAIT_SECONDS}s for $what (LEASEHOLD_WAIT_SECONDS sets the limit): $output"
    sleep 0.2
  done
}

# await_daemon NAME COMMAND...: like await, but shows the log as soon as NAME exits.
await_daemon() {
  local name=$1
  await "$name" ready_or_exited "$@"
  is_running "$name" && return
  tail -n 15 "$HOST_DIR/logs/$name.log" >&2
  die "$name exited; the end of its log is above"
}

ready_or_exited() { ! kill -0 "$(pid_of "$1")" 2>/dev/null || "${@:2}"; }

# kill_listed COMMAND...: kills the pids that COMMAND prints; succeeds once it prints none.
kill_listed() {
  local pids
  pids=$("$@" 2>/dev/null) || true
  [[ -n $pids ]] || return 0
  # shellcheck disable=SC2086 # One word per pid.
  kill -9 $pids
  return 1
}
