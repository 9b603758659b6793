#!/usr/bin/env bash
# Runs a command beside a private Slurm that listens on loopback only, and stops Slurm afterwards.
# This machine appears as two nodes. It needs root, and Debian's slurm-wlm and munge.
# Each node has four make-believe GPUs, which Slurm deals out and nothing can compute on.
#
#     scripts/slurm_on_loopback.sh python -m launch.sweep --backend=slurm --cpus_per_task=1 -- ...
set -euo pipefail

# Slurm's daemons bind every interface, so they get a network that has no other.
if [[ -z "${MMGEN_PRIVATE_NETWORK:-}" ]]; then
    MMGEN_PRIVATE_NETWORK=1 exec unshare --net --uts --mount "$0" "$@"
fi
ip link set lo up
ip address add 127.0.1.1/8 dev lo # Slurm resolves no name unless there is a second address.
hostname localhost

state=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$state"' EXIT
printf "127.0.0.1 localhost first\n127.0.0.2 second\n" >"$state/hosts"
mount --bind "$state/hosts" /etc/hosts # Seen by this script and its children alone.
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=loopback
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=5
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/%n
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/%n.pid
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/%n.log
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SelectType=select/cons_tres
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=first NodeAddr=127.0.0.1 Port=6818 CPUs=$(nproc) Gres=gpu:4
NodeName=second NodeAddr=127.0.0.2 Port=6819 CPUs=$(nproc) Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
for gpu in {0..3}; do ln -s /dev/null "$state/gpu$gpu"; done
echo "Name=gpu File=$state/gpu[0-3]" >"$state/gres.conf"

mungekey --create --keyfile="$state/munge.key"
munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
    --pid-file="$state/munge.pid" --seed-file="$state/munge.seed" 2>/dev/null &
until [[ -S $state/munge.socket ]]; do sleep 0.1; done
slurmctld -D &>/dev/null &
slurmd -D -N first &>/dev/null &
slurmd -D -N second &>/dev/null &
for _ in {1..100}; do
    [[ $(sinfo --noheader --format='%D %t' 2>/dev/null) == "2 idle" ]] && break
    sleep 0.2
done
[[ $(sinfo --noheader --format='%D %t') == "2 idle" ]] || { cat "$state"/*.log >&2; exit 1; }

"$@"
