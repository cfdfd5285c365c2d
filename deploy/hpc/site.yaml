# An example for --site. Keep the section of your batch system, and change its values.
# The settings are dask-jobqueue's. --allocation reads interface, local-directory, shared-temp-directory, python,
# worker-extra-args and scheduler-options of the slurm section.
jobqueue:
  slurm: &common
    name: daskelm-worker
    # Of one job. It runs a worker on each core, unless `processes` asks for fewer.
    cores: 4
    memory: 16GiB
    walltime: "02:00:00"
    # Where workers spill. Variables are expanded on the worker's node.
    local-directory: $TMPDIR
    log-directory: daskelm-logs
    # queue: compute
    # interface: ib0
    # Where the cluster's key is kept while it runs. Every node must see it. The default is the working directory.
    # shared-temp-directory: $HOME
    # job-script-prologue: [module load python]
    # python: apptainer exec /shared/daskelm.sif python
  pbs:
    <<: *common
    resource-spec: select=1:ncpus=4:mem=16GB
  sge:
    <<: *common
    # SGE has no standard way to ask for cores or memory: use your site's names.
    resource-spec: h_vmem=4G
    job-extra-directives: [-pe smp 4]
  lsf:
    <<: *common
    walltime: "02:00"
    lsf-units: mb
    use-stdin: true
