_target_: hydra_plugins.uavseg_sweeper.sweeper.WaveSweeper
params: null
