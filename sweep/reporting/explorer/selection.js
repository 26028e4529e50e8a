// The rule of `pick --no-confirm`. A query has a view, a secret or null, and limits that may be null.

const trialByNumber = new Map(sweep.trials.map((trial) => [trial.number, trial]));

/** Return the trial's leakage for each threat and secret of the query. */
function listLeakages(trial, query) {
  return trial.results
    .filter((result) => query.view.threats.includes(result.threat))
    .flatMap((result) => result.secrets.map((secret) => ({ ...secret, threat: result.threat })))
    .filter((leakage) => !query.secret || leakage.name === query.secret.name);
}

function findWorstLeakage(trial, query) {
  return listLeakages(trial, query).reduce((worst, leakage) => (leakage.minLimit > worst.minLimit ? leakage : worst));
}

function formatCeiling(value) {
  return (Math.ceil(value * 1000) / 1000).toFixed(3);
}

/** Return why a fully audited trial cannot be picked, or null if it can. */
function findViolation(trial, query) {
  if (query.minSsim !== null && trial.maxSsimLimit < query.minSsim) {
    return `SSIM may be as low as ${(Math.floor(trial.maxSsimLimit * 1000) / 1000).toFixed(3)}`;
  }
  if (query.maxBits === null) {
    const isConclusive = trial.results.find((result) => result.threat === query.view.rankingThreat).conclusive;
    return isConclusive ? null : "its audit is inconclusive";
  }
  const { name, threat, minLimit, inconclusiveReason } = findWorstLeakage(trial, query);
  if (minLimit <= query.maxBits) return null;
  const problem = inconclusiveReason ? `the audit is inconclusive: ${inconclusiveReason}` : `up to ${formatCeiling(minLimit)} bits`;
  return `${name} under ${threat}: ${problem}`;
}

/** Return the fully audited trials, from the most preferred. */
function rankTrials(query) {
  return (query.maxBits === null ? query.view.byLeakage : query.view.byQuality).map((number) => trialByNumber.get(number));
}

function selectTrial(query) {
  if (query.maxBits === null && query.minSsim === null) return trialByNumber.get(query.view.knee) ?? null;
  return rankTrials(query).find((trial) => !findViolation(trial, query)) ?? null;
}
