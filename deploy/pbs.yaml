# daskshard build ... --cluster pbs --jobs 8 --cluster-config pbs.yaml
#
# These are dask-jobqueue's own settings. Each job runs one worker process for each core.
jobqueue:
  pbs:
    name: daskshard
    cores: 4
    # For the whole job: the cores, times the memory that `daskshard build --dry-run` gives.
    memory: 16GB
    # Short jobs start sooner. Workers retire before this ends, and new jobs take their place.
    walltime: "01:00:00"

    # queue: workq
    # account: my-project
    # resource-spec: "nodes=1:ppn=4,mem=16gb"    # for Torque; the default suits PBS Pro and OpenPBS
    # job-extra-directives: ["-l filesystems=home:scratch"]

    # The network that nodes reach this machine by. It must have this name on both.
    # interface: ib0

    # PBS starts jobs without your environment. Workers run the Python that runs the build, after
    # these lines.
    # job-script-prologue: ["module load hdf5"]

    # local-directory: $TMPDIR              # a node's own disk, where Dask may spill
    # shared-temp-directory: $SCRATCH       # for the TLS keys, if nodes don't see your home
    # log-directory: $SCRATCH/dask-logs     # keeps the jobs' logs after the build
