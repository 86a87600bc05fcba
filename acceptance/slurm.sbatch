#!/bin/bash
#SBATCH --job-name=acceptance --output=acceptance-%j.log --no-requeue
#
# Usage: sbatch -N 16 --ntasks-per-node 4 --gpus-per-node 4 acceptance/slurm.sbatch [FLAG...]
#
# Runs `halobench sweep acceptance FLAG...` with a rank for each task, into the folder acceptance-JOBID.
# The ranks start by mpirun, or by srun if there is none. A flag such as --launcher 'srun --mpi=pmix' changes that.
#
# Exit status: 0 accepted, 3 rejected, 1 undecided, 4 undecided because a launch hung, 2 bad usage.
# Settings: PROGRAMS, the folder of halobench and the benchmarks, if they are not on PATH.
set -euo pipefail
refuse() { echo "slurm.sbatch: $*" >&2; exit 2; }

[[ ${SLURM_JOB_ID:-} ]] || refuse "submit this script with sbatch"
halobench=${PROGRAMS:+$PROGRAMS/}halobench
command -v "$halobench" >/dev/null || refuse "cannot find $halobench; set PROGRAMS to its folder"

if [[ ! ${SLURM_NTASKS:-} && ${SLURM_NTASKS_PER_NODE:-} ]]; then
    export SLURM_NTASKS=$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))
fi
# Without a number of tasks, mpirun would fill the first nodes and leave the others unmeasured.
[[ ${SLURM_NTASKS:-} || ${SLURM_JOB_NUM_NODES:-1} == 1 ]] || refuse "give sbatch --ntasks-per-node, usually one for each GPU"
# RDMA needs locked memory.
ulimit -Sl hard

launcher='' previous=''
for word; do
    [[ $previous != --launcher ]] || launcher=$word
    [[ $word != --launcher=* ]] || launcher=${word#*=}
    previous=$word
done
if [[ ! $launcher ]] && ! command -v mpirun >/dev/null; then
    launcher=srun
    set -- --launcher srun "$@"
fi

# The first program that is known here decides, as in `env NAME=VALUE /usr/bin/srun`. With none, nothing changes.
read -ra words <<<"${launcher:-mpirun}"
for word in "${words[@]//[\"\']/}"; do
    case ${word##*/} in
        srun)
            # In Slurm 22.05 and 23.02, srun does not inherit --cpus-per-task from the job.
            [[ ! ${SLURM_CPUS_PER_TASK:-} ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
            break
            ;;
        mpirun* | mpiexec* | orterun | prterun)
            # These start a daemon on each node, as one task of srun. If that srun read the size of a task from any
            # of these variables, all the node's ranks would share the cores of one.
            unset SRUN_CPUS_PER_TASK SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK
            break
            ;;
    esac
done

[[ " $* " == *' --out'[\ =]* ]] || set -- --out "acceptance-$SLURM_JOB_ID" "$@"
exec "$halobench" sweep acceptance "$@"
