# ISBI 2012 with a narrow network of 17 orientations, within an hour on two cores.
output: results/isbi2012-cpu
dataset: isbi2012
voxel_size_nm: [50, 4, 4]
split: {network: [0, 19], forests: [20, 24], held_out: [25, 29]}
network:
  fields: [4, 6, 8, 12, 16]
  orientations: 17
training:
  steps: 6000
  minutes: 50 # Takes effect only on a machine that is too slow for the steps.
