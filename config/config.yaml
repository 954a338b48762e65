# These are the paper's settings. docs/config.md describes every key.
results: results
publish_to: docs/results
device: auto
seeds: [0]

# The fair comparison searches each list, starting at its middle entry.
optimizers:
  GD:
    function: optax.sgd
    rates: [1.0e-6, 3.0e-6, 1.0e-5, 3.0e-5, 1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]
    fair:
      case4gs: {}
      case30: {}
      case118: {rates: [3.0e-7, 1.0e-6, 3.0e-6, 1.0e-5, 3.0e-5]}
      oscillators: &wide_rates {rates: [1.0e-5, 1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2]}
      Poisson: *wide_rates
  Adam:
    function: optax.adam
    rates: &rates [1.0e-5, 3.0e-5, 1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2, 0.1]
    fair: &all_cases {case4gs: {}, case30: {}, case118: {}, oscillators: {}, Poisson: {}}
  L-BFGS:
    function: optax.lbfgs
    full_batch: true
    fair: *all_cases
  Muon:
    function: optax.contrib.muon
    options: {consistent_rms: 0.2} # lets weights and biases share one learning rate
    rates: *rates
    fair: *all_cases
  SOAP:
    function: higflow.optimizers.soap.soap
    rates: *rates
    fair: *all_cases
  # The exact step's cost is cubic in the batch's residual count, so these two use smaller batches.
  Gauss-Newton: &exact
    function: higflow.optimizers.hig.hig
    options: {exponent: -1, damping: 1.0e-10}
    rates: [1.0e-2, 3.0e-2, 0.1, 0.3, 1.0, 3.0, 10.0]
    batches: [2, 4, 8, 16, 32]
    dampings: [1.0e-14, 1.0e-12, 1.0e-10, 1.0e-8, 1.0e-6, 1.0e-4, 1.0e-2]
    fair:
      <<: *all_cases
      case4gs: &few_residuals {batches: [4, 8, 16, 32, 64, 128, 256]}
      oscillators: *few_residuals
  HIG:
    <<: *exact
    options: {}
    rates: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2, 0.1, 0.3]
    dampings: [0.0, 1.0e-12, 1.0e-9, 1.0e-6]
  Kronecker-HIG: &kronecker
    function: higflow.optimizers.kronecker.kronecker_hig
    rates: *rates
    has_weight_decay: true
    weight_decays: [0.0, 3.0, 10.0, 30.0, 100.0]
    dampings: [1.0e-15, 1.0e-13, 1.0e-11, 1.0e-9, 1.0e-7]
    fair: *all_cases
  Kronecker-quarter: {<<: *kronecker, options: {exponent: -0.25}}
  Kronecker-full:
    <<: *kronecker
    options: {exponent: -1}
    dampings: [1.0e-12, 1.0e-10, 1.0e-8, 1.0e-6, 1.0e-4]

networks:
  Message-passing:
    function: higflow.experiments.fair.message_passing.MessagePassingNetwork
    options: {width: 16, rounds: 3}
    fair:
      case30: [Adam, Kronecker-HIG]

fair:
  label_weight: 0.5
  physics_weight: 0.5
  validation_fraction: 0.12 # leaves 704 of 800 scenarios
  test_scenarios: 5000
  batches: [8, 16, 32, 64, 128, 256, 512]
  weight_decays: [0.0, 1.0, 3.0, 10.0, 30.0]
  rounds: [{fraction: 0.1, trials: 12}, {fraction: 0.5, trials: 5}]
  # No default was tuned on the last two grids.
  default_options: {grids: [case118, case57, case_illinois200], seconds: 20}
  cases:
    case4gs: {seconds: 2}
    case30: {seconds: 10}
    case118:
      seconds: 180
      rounds: [{fraction: 0.04, trials: 8}, {fraction: 0.15, trials: 5}]
    oscillators:
      problem: higflow.experiments.fair.oscillators.create_oscillator_problem
      seconds: 5
    Poisson:
      problem: higflow.experiments.fair.poisson.create_poisson_problem
      seconds: 5

paper:
  scenarios: 1000
  load: [0.5, 1.5]
  test_fraction: 0.2
  data_seed: 0
  epochs: 50
  methods:
    SL: {optimizer: GD, label_weight: 1.0, physics_weight: 0.0}
    DP-GD: {optimizer: GD, label_weight: 0.0, physics_weight: 1.0}
    DP-Adam: {optimizer: Adam, label_weight: 0.0, physics_weight: 1.0}
    DP-HIG: {optimizer: HIG, label_weight: 0.0, physics_weight: 1.0}
    PINN-GD: {optimizer: GD, label_weight: 0.5, physics_weight: 0.5}
    PINN-Adam: {optimizer: Adam, label_weight: 0.5, physics_weight: 0.5}
    PINN-HIG: {optimizer: HIG, label_weight: 0.5, physics_weight: 0.5}
  cases: # Tables 1 and 7
    case4gs:
      grid: case4gs
      hidden: [32, 64, 32]
      batch: 32
      rates:
        SL: 1.0e-2
        DP-GD: 1.0e-4
        DP-Adam: 1.0e-4
        DP-HIG: 1.0e-2
        PINN-GD: 1.0e-4
        PINN-Adam: 1.0e-3
        PINN-HIG: 1.0e-2
    case30:
      grid: case30
      hidden: [64, 128, 64]
      batch: 32
      rates:
        SL: 1.0e-2
        DP-GD: 1.0e-5
        DP-Adam: 1.0e-4
        DP-HIG: 1.0e-3
        PINN-GD: 1.0e-4
        PINN-Adam: 1.0e-3
        PINN-HIG: 1.0e-2
    case118:
      grid: case118
      hidden: [256, 512, 256]
      batch: 16
      rates:
        SL: 1.0e-2
        DP-GD: 1.0e-6
        DP-Adam: 1.0e-5
        DP-HIG: 1.0e-4
        PINN-GD: 1.0e-6
        PINN-Adam: 1.0e-5
        PINN-HIG: 1.0e-4
  descent: # Section 3.1
    case: case4gs
    steps: 40
    gd_step: 1.0e-4
    adam_small_step: 1.0e-3
  learning: # Section 3.2, Table 4
    case: case4gs
    batch: 16
    rates: {DP-GD: 1.0e-4, DP-Adam: 1.0e-4, DP-HIG: 1.0e-2}

# Each study gets a dataset, surrogates and a report. To add your own grid:
#   my_grid:
#     grid: path/to/my_grid.m
studies:
  case4gs: &three_seeds {grid: case4gs, scenarios: 5000, seeds: [0, 1, 2]}
  case30: {<<: *three_seeds, grid: case30}
  case118: {<<: *three_seeds, grid: case118}
  case118_wide:
    grid: case118
    scenarios: 5000
    sampling:
      load: [1.0, 1.0]
      system: [0.7, 1.3]
      p_noise: 0.05
      q_noise: 0.08
      vg_pu: [0.97, 1.03]
  case118_changing: &changing
    grid: case118
    scenarios: 5000
    sampling:
      system: [0.7, 1.15]
      load: [0.8, 1.2]
      impedance: [0.8, 1.2]
      merit_order: true
      outage_count: [1, 1]
  # No hyperparameter was tuned on the next two studies.
  case57_changing: {<<: *changing, grid: case57}
  case_illinois200_changing: {<<: *changing, grid: case_illinois200}
  case300: &large {grid: case300, scenarios: 2000, test_fraction: 0.5, target: scale}
  case1354pegase: {<<: *large, grid: case1354pegase}
  case2869pegase: {<<: *large, grid: case2869pegase}
  case9241pegase: {<<: *large, grid: case9241pegase}

ablation:
  study: case118_changing
  seeds: [0, 1, 2]
  # These step counts take about the same time on one core. The table shows the times.
  kronecker: {steps: 2000, rates: [1.5e-3, 1.5e-2]} # in addition to the default of 5.0e-3
  adam: {steps: 2200, rates: [1.0e-2, 3.0e-2, 0.1]}
  muon: {steps: 2200, rates: [3.0e-3, 1.0e-2, 3.0e-2]}

opf:
  grid: null # such as pglib_opf_case118_ieee.m, from github.com/power-grid-lib/pglib-opf
  load: [0.8, 1.2]
  steps: 50000
  scenarios: 1000
  seed: 0

benchmarks:
  hig_case: case30
  hig_method: DP-HIG
  hig_seeds: [0, 1, 2]
  repeats: 3
  threads: [1, 2]
  solver:
    # No parameter was tuned on iceland, case3120sp, case2848rte, case6470rte or 1-MV-comm.
    - {job: voltages, grid: case118, scenarios: 5000}
    - {job: voltages, grid: case9241pegase, scenarios: 64}
    # About 25% of the case300 scenarios have no solution, and none of the next entry's has one.
    - {job: voltages, grid: case300, scenarios: 1000}
    - {job: voltages, grid: case9241pegase, scenarios: 32, load: [0.5, 2.0]}
    # Small batches show the fixed cost of a call.
    - {job: voltages, grid: case118, scenarios: 1}
    - {job: voltages, grid: case1888rte, scenarios: 1}
    - {job: voltages, grid: case3120sp, scenarios: 1}
    - {job: voltages, grid: case118, scenarios: 8}
    - {job: voltages, grid: case1888rte, scenarios: 8}
    - {job: loading, grid: case118, scenarios: 5000}
    - {job: loading, grid: case1354pegase, scenarios: 512}
    - {job: loading, grid: case6470rte, scenarios: 64}
    - {job: screening, grid: case118, scenarios: 50}
    - {job: screening, grid: iceland, scenarios: 64, load: [0.9, 1.1]}
    - {job: screening, grid: case1354pegase, scenarios: 1}
    - {job: screening, grid: case2848rte, scenarios: 1}
    - {job: reactive_limits, grid: case118, scenarios: 2000}
    - {job: reactive_limits, grid: case1888rte, scenarios: 128}
    - {job: generator_outages, grid: case118, scenarios: 64}
    - {job: generator_outages, grid: iceland, scenarios: 64, load: [0.9, 1.1]}
    - {job: double_outages, grid: case118, scenarios: 4000}
    - {job: double_outages, grid: case2848rte, scenarios: 192}
    - {job: impedances, grid: case118, scenarios: 4000}
    - {job: impedances, grid: case3120sp, scenarios: 128}
    - {job: shared_slack, grid: case118, scenarios: 4000}
    - {job: shared_slack, grid: case2848rte, scenarios: 192}
    - {job: writing, grid: case118, scenarios: 5000}
    - {job: writing, grid: case1888rte, scenarios: 512}
    # These three solve one year in 15-minute steps, and require `pip install simbench`.
    - {job: profiles, grid: 1-MV-rural--2-sw, scenarios: 35136}
    - {job: profiles, grid: 1-MV-comm--1-sw, scenarios: 35136}
    - {job: tap_control, grid: 1-MV-rural--2-sw, scenarios: 35136}
    # For a real case, give the path of a file that pypowsybl reads (docs/exchange-formats.md).
    - {job: controlled_outages, grid: ieee118, scenarios: 186}
    - {job: gradient, grid: case118, scenarios: 5000}
    - {job: gradient, grid: case1888rte, scenarios: 256}
    - {job: torch_gradient, grid: case118, scenarios: 256}
    - {job: commands, grid: case118, scenarios: 8760}
