# yaml-language-server: $schema=spec.schema.json
# CIFAR-10 where Alice knows Bob's channel: she beamforms the image at him, and sends noise in his null space.
# The data is downloaded and verified; `--set data.source=PATH` uses a local copy.
data: {source: cifar10, secret: label}
link:
  scheme: {kind: artificial_noise, signal_share: 0.03, estimate_error_db: -30}
  channel: rayleigh
  antennas: 4
  bandwidth_ratio: 1/3
  bob_snr_db: 20
threats:
  expected: {eve_snr_db: 15}
  colluding: {eve_snr_db: 15, eves: 3, colluding: true} # colluding Eves cancel much of the noise
objective: expected
training: {steps: 1600, pretrain_steps: 4000, alpha: 1, eves: 1}
search:
  link.scheme.signal_share: {low: 1e-3, high: 0.5, log: true}
  w: {low: 1e-3, high: 0.3, log: true}
include: # the upper bound proves that this link leaks at most 0.5 bits to one Eve
  - {w: 0, link.scheme.signal_share: 0.0027, steps: 5000}
trials: 10
