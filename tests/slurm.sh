#!/usr/bin/env bash
# Runs a sweep through submitit on a one-node Slurm of its own, with an MLflow server, on loopback.
# Needs root, and Debian's slurm-wlm and munge. All that it starts ends with it.
#   tests/slurm.sh OVERRIDE...
set -euo pipefail
python=${PYTHON:-$(cd "$(dirname "$0")/.." && pwd)/.venv/bin/python}
state=$(mktemp -d)
chmod 755 "$state"
node=$(hostname -s)
port=${PORT:-16817}
groups=()
trap 'scancel --user "$(id -un)" 2>/dev/null || true; for group in "${groups[@]}"; do kill -- "-$group" || true; done' EXIT
start() { setsid "$@" >>"$state/daemons.log" 2>&1 & groups+=($!); }
await() {
  for _ in $(seq 120); do "$@" >/dev/null 2>&1 && return; sleep 1; done
  echo "Gave up on: $*" >&2
  tail -20 "$state/daemons.log" >&2
  exit 1
}

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=loopback
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
# Each daemon binds to its own address, and not to every interface.
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=$node NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=16000
PartitionName=only Nodes=ALL Default=YES State=UP
CONF
echo CgroupPlugin=cgroup/v1 >"$state/cgroup.conf"
mkdir "$state/controller" "$state/node"

mungekey --create --keyfile "$state/munge.key"
start munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
  --pid-file "$state/munge.pid" --seed-file "$state/munge.seed"
await munge --no-input --socket "$state/munge.socket"
start slurmctld -D
start slurmd -D
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
start "$python" -m mlflow server --host 127.0.0.1 --port $((port + 2)) --workers 1 \
  --backend-store-uri "sqlite:///$state/mlflow.db" --artifacts-destination "$state/artifacts"
is_idle() { [ "$(sinfo --noheader --format %t)" = idle ]; }
await is_idle
await curl --fail --noproxy '*' "http://127.0.0.1:$((port + 2))/health"

"$python" -m runner -m hydra/launcher=slurm hydra.launcher.cpus_per_task=1 hydra.launcher.mem_gb=4 \
  "tracking.uri=http://127.0.0.1:$((port + 2))" "$@"
scontrol --oneliner show jobs | grep -oE '^JobId=[0-9]+|JobState=[A-Z]+' | paste -sd ' '
