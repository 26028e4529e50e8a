# yaml-language-server: $schema=spec.schema.json
# A first front in about three minutes on two cores, with nothing to download.
# Each of scikit-learn's digits has one of four tints at random, and the tint is the secret.
data: {source: digits, secret: tint}
link: {scheme: space_time}
threats:
  expected: {eve_snr_db: 15}
training: {steps: 500, pretrain_steps: 600, alpha: 1, eves: 1, eve_steps: 2}
audit: {steps: 120, classifier_steps: 300}
search:
  link.scheme.signal_share: {low: 1e-3, high: 1, log: true}
  w: {low: 1e-2, high: 3, log: true}
  alpha: {low: 0.3, high: 3, log: true}
  eve_snr_db: {low: 5, high: 25}
  eves: [1, 2]
include: # the low-leakage end of the front, which needs a lower learning rate and a larger batch
  - {w: 1.2, eve_snr_db: 18, link.scheme.signal_share: 0.003, learning_rate: 3e-3, batch_size: 64}
trials: 7
