# yaml-language-server: $schema=spec.schema.json
# CelebA with two distinct secrets, each with its own adversaries. CelebA may not be redistributed, so get it
# from its authors and pass its directory: `--set data.source=PATH`.
data: {source: celeba, secret: [Male, Smiling], size: 64}
link: {scheme: space_time, channel: rayleigh, antennas: 4, bandwidth_ratio: 1/3, bob_snr_db: 20}
threats:
  expected: {eve_snr_db: 15}
  colluding: {eve_snr_db: 15, eves: 3, colluding: true}
training: {steps: 4000, pretrain_steps: 8000, secret_weights: {Male: 1, Smiling: 1}}
audit: {steps: 1000, classifier_steps: 6000}
trials: 24
