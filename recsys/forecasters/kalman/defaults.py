"""The hyperparameters: one set for all data.

The model works on standardised ratings, (rating − mean) / standard deviation, so no value depends
on the rating scale. A `PRIOR_COUNT` is the number of pseudo-observations behind an initial value.
A `STEP` is the weight of a new observation in an exponential moving average.
"""

INITIAL_STD = 0.5  # in half widths of the scale, until the first rating

# The observation noise, and each user's and item's multiple of it.
INITIAL_NOISE = 0.8
MIN_NOISE = 0.005
MAX_NOISE = 4.0
NOISE_PRIOR_COUNT = 10.0
NOISE_STEP = 0.0003
USER_NOISE_PRIOR_COUNT = 50.0
ITEM_NOISE_PRIOR_COUNT = 200.0
USER_NOISE_STEP = 0.0025
MAX_ERROR = 4.0  # in predicted standard deviations

# The session bias.
SESSION_VARIANCE_RATIO = 0.015  # the upper limit, as a fraction of the noise variance
SESSION_RATIO_STEP = 0.005
SESSION_RETENTION = 0.97
SESSION_SECONDS = 3000.0
SECONDS_PER_ROUND = 30.0  # replaces a missing time

# The hyperpriors on the prior variances.
INITIAL_VARIANCE = 0.1
BIAS_VARIANCE = 0.19
USER_SLOPE_VARIANCE = 0.08
ITEM_SLOPE_VARIANCE = 0.004
FACTOR_VARIANCE = 0.22  # divided by k ** FACTOR_DECAY for factor k
FACTOR_DECAY = 0.36
MIN_FACTOR_FRACTION = 0.36
BIAS_PRIOR_COUNT = 60.0
FACTOR_PRIOR_COUNT = 150.0
# Only x·z is observed, so without limits one side could diverge while the other shrinks.
MAX_VARIANCE = 1.0
MAX_MEAN = 8.0

# The variational pass. The unit of work is one rating read.
WORK_PER_ROUND = 20
EARLY_WORK = 130.0  # added, after division by √(1 + rounds / EARLY_ROUNDS)
EARLY_ROUNDS = 3000.0
SOLVE_WORK = 20
MAX_REFIT_RATINGS = 65_536
PARTNER_VARIANCE_WEIGHT = 0.9
OVER_RELAXATION = 0.6
JITTER = 0.03

# When the model is enlarged. A density is the number of ratings for each user and item.
WIDE_SIGNATURE_RATINGS = 10_000
WIDE_SIGNATURE_DENSITY = 10
EXTRA_LAYER_RATINGS = 2_000_000
EXTRA_LAYER_DENSE_RATINGS = 100_000
EXTRA_LAYER_DENSITY = 150
MIN_ACTIVE_VARIANCE = 0.015  # extra layers need this much in every factor of the main layer

# Signatures, and the loadings that map them to prior means.
SIGNATURE_PRIOR_COUNT = 12.0
MAX_ONLINE_ITEM_COUNT = 64
SIGNATURE_JITTER = 0.001
ACTIVITY_WEIGHT = 0.1
MAX_SIGNATURE_NORM = 8.0
WHITENING_RIDGE = 0.02
INTERCEPT_RIDGE = 20.0
LOADING_RIDGE = 1.5
LOADING_RIDGE_SLOPE = 0.1
SPARSE_RATINGS_PER_ENTITY = 5.0
LOADING_STEP = 1.9


# Features.
WINDOW_BLOCKS = 20
NEAR_BLOCKS = 3
TYPICAL_SIGNATURE_NORM = 3.5
FACTOR_KERNEL_SCALE = 15.0
SCORE_KERNEL_SCALE = 1.5
SHORT_GAP_SECONDS = 20.0
MEDIUM_GAP_SECONDS = 300.0
LONG_GAP_SECONDS = 50_000.0
KERNEL_PRIOR_WEIGHT = 1.3
ITEM_FAST_STEP = 0.08
ITEM_SLOW_STEP = 0.02
MAX_FEATURE = 8.0

# The correction model.
WEIGHT_RIDGE = 100.0
GRAM_MEMORY_ROUNDS = 100_000.0
MAX_SOLVE_INTERVAL = 512
HIDDEN_INITIAL_STD = 0.15
HIDDEN_RATE = 0.006
HIDDEN_RATE_ROUNDS = 8000.0
OUTPUT_RATE_RATIO = 0.3
USER_WEIGHT_RATE = 0.15
USER_WEIGHT_PRIOR_COUNT = 100.0
INITIAL_MIX = 0.3
MIX_PRIOR_WEIGHT = 2.0
SHRINKAGE_PRIOR_WEIGHT = 20.0
DRIFT_STEP = 0.08
DRIFT_PRIOR_WEIGHT = 20.0
SLOPE_RETENTION = 0.9999
SOFT_CLIP_KNEE = 0.3  # in predicted standard deviations

# Intervals. Widths are in predicted standard deviations.
INITIAL_HALF_WIDTH = 1.645
INITIAL_COLD_START_WIDTH = 0.2
CALIBRATION_STEP = 0.01
