# yaml-language-server: $schema=spec.schema.json
# CIFAR-10 with its class as the secret, with a training budget that suits a laptop.
# The data is downloaded and verified; `--set data.source=PATH` uses a local copy.
data: {source: cifar10, secret: label}
link: {scheme: space_time, channel: rayleigh, antennas: 4, bandwidth_ratio: 1/3, bob_snr_db: 20}
threats:
  expected: {eve_snr_db: 15}
  colluding: {eve_snr_db: 15, eves: 3, colluding: true}
objective: expected
model: {architecture: residual, width: 32}
training: {steps: 800, pretrain_steps: 4000, batch_size: 32, loss: alc, alpha: 1}
search:
  # The class is evident in Bob's image, so a low signal_share hides it better than a large w does.
  link.scheme.signal_share: {low: 1e-4, high: 1, log: true}
  w: {low: 1e-3, high: 0.1, log: true}
  alpha: {low: 0.3, high: 3, log: true}
  eve_snr_db: {low: 5, high: 25}
  eves: [1, 2, 3]
trials: 12
