# Snakemake reads this from beside the Snakefile. The command line overrides it.
cores: all
resources:
  gpu: 1
# Jobs share one process, so libraries load once.
force-use-threads: true
scheduler: greedy
# After a kill, the same command goes on. The workflow takes its own lock, which a kill releases.
nolock: true
rerun-incomplete: true
