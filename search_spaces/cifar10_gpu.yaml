# yaml-language-server: $schema=spec.schema.json
# The problem of cifar10.yaml with a GPU's budget: a wider link, longer training and a stronger audit.
data: {source: cifar10, secret: label}
link: {scheme: space_time, channel: rayleigh, antennas: 4, bandwidth_ratio: 1/3, bob_snr_db: 20}
threats:
  expected: {eve_snr_db: 15}
  colluding: {eve_snr_db: 15, eves: 3, colluding: true}
objective: expected
model: {architecture: residual, width: 64}
training: {steps: 10000, pretrain_steps: 30000, batch_size: 128, learning_rate: 4e-3, loss: alc, alpha: 1}
audit: {attackers: [dense, convnet, reconstructor, resnet18], steps: 4800, classifier_steps: 16000}
search:
  link.scheme.signal_share: {low: 1e-4, high: 1, log: true}
  w: {low: 1e-3, high: 0.3, log: true}
  alpha: {low: 0.3, high: 3, log: true}
  eve_snr_db: {low: 5, high: 25}
  eves: [1, 2, 3]
trials: 48
