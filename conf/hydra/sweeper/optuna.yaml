# A hyperparameter search over the swept overrides. Requires the "search" extra.
_target_: hydra_plugins.uavseg_sweeper.sweeper.OptunaSweeper
params: null  # Sweep expressions by config key, in addition to those on the command line
n_trials: 20  # Total number of trials, including stored and failed ones
n_jobs: null  # Trials that are sampled and launched together; null means joblib's job count, and otherwise 1
objective: auto  # The val score to maximize; auto means miou, or detection.f1 for a drone model
sampler: tpe  # tpe or random
n_startup_trials: 10  # Random trials before tpe uses the scores
seed: 0  # Seed of the sampler
study_name: null  # File name under runs_dir/searches; null derives it from the overrides and the objective
