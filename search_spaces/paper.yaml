# yaml-language-server: $schema=spec.schema.json
# The two papers' settings at their full training budget, intended for a GPU.
data: {source: cifar10, secret: label}
link: {scheme: plain, channel: rayleigh, antennas: 4, bandwidth_ratio: 1/3, bob_snr_db: 20}
threats:
  expected: {eve_snr_db: 15, eves: 3}
  papers: {eve_snr_db: 15, eves: 3, knows_channel: false}
  colluding: {eve_snr_db: 15, eves: 3, colluding: true}
model: {architecture: deepjscc, width: 32}
training:
  steps: 78125 # 200 epochs of 50,000 images
  pretrain_steps: 0
  batch_size: 128
  learning_rate: 1e-4
  eve_learning_rate: 1e-4
  schedule: constant
  loss: alc
  w: 5
  alpha: 0.1
  eve_snr_db: 15
  eves: 3
  knows_channel: false
audit:
  attackers: [dense, convnet, decoder, reconstructor, resnet18]
  steps: 5000
  classifier_steps: 30000
search:
  w: {low: 1e-3, high: 10, log: true}
  alpha: {low: 1e-2, high: 1, log: true}
  eve_snr_db: {low: 5, high: 25}
  eves: [1, 2, 3]
include: [{w: 5, alpha: 0.1}]
trials: 24
