# The whole workflow in a few minutes on two cores, on a generated phantom: nothing to download.
output: results/demo
dataset: phantom
voxel_size_nm: [50, 4, 4]
phantom: {sections: 16, size_px: 256}
split: {network: [0, 7], forests: [8, 11], held_out: [12, 15]}
network:
  fields: [4, 4, 8, 8]
training:
  steps: 900
  steps_per_epoch: 150
  augmentation: {crop_px: 128}
