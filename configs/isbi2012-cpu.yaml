# ISBI 2012 with the recipe of the shipped model isbi2012, for a CPU.
output: results/isbi2012-cpu
dataset: isbi2012
voxel_size_nm: [50, 4, 4]
split: {network: [0, 19], forests: [20, 24], held_out: [25, 29]}
network:
  fields: [6, 8, 16, 24, 32]
  orientations: 17
training: {steps: 5000}
prediction: {views: 4}
