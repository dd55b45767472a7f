# ISBI 2012 for a GPU: the thesis's widths, with the training and costs of isbi2012-cpu.yaml.
output: results/isbi2012
dataset: isbi2012
voxel_size_nm: [50, 4, 4]
split: {network: [0, 23], forests: [24, 29], held_out: null}
network:
  fields: [12, 24, 48, 48, 48]
  orientations: 17
  kernel_size: 7
  input_kernel_size: 11
  stride: 1
  dropout: 0.1
training:
  steps: 15000
  learning_rate: 3.0e-3
  augmentation: {crop_px: 320}
prediction: {views: 2}
