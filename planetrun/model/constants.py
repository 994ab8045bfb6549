"""The numbers of the default world model that are not settings. Images span -1..1."""

# Frames

LONGEST_SIDE = 64  # Larger frames are shrunk. The editor and imitation read them as they are.
PATCH = 4  # Pixels a side. Dense layers on patches cost a CPU far less than convolutions.
MEDIAN_FRAMES = 500  # Enough for a background.
# The cosines along each axis that count as light. They take in lamps, tints and smooth backdrops,
# and little of an object.
LIGHT_WAVES = 8
# A frame's loss if nothing of it is drawn, whatever its contrast. The other weights suit this.
BLANK_FRAME_LOSS = 100.0
LIGHT_SHARE = 0.25  # Of that. Less would leave large plain objects undrawn.

GATE_BIAS = -2.0  # Makes an untrained editor keep most of the frame that it was given.

# Keypoints and blobs

LEAST_MASS = 0.05  # A channel that responds to nothing stays in the middle.
# These make a keypoint's mass, place and spread vary about equally.
MASS_GAIN, PLACE_GAIN, SPREAD_GAIN = 0.3, 3.0, 10.0
BLOB_WIDTH = 0.12  # About a patch, so that some patch always has a gradient for a blob's place.
# Shrinks the optimizer's steps for the blobs' places, which would otherwise exceed their width.
POINT_GAIN = 0.15

# Landmarks

SURROUND = 1.8  # The width, in patches, of the surroundings that a response is compared with.
STANDS_OUT = 2.0  # The standard deviations of its frame by which a response must stand out.
BLUR = 0.02  # The variance of a landmark that is half trusted.
TOUCHING = 0.05  # Nearer than this, the distance between two landmarks is mostly noise.
# These make places and nearness vary about as much as the rest of a state.
LANDMARK_GAIN, NEARNESS_GAIN = 2.0, 0.2
# The weight and variance of an even prior under each landmark, for when it finds nothing.
PRIOR, PRIOR_VARIANCE = 0.02, 0.4

# Dynamics

# Errors in a prediction count by their square up to this size, and beyond it by their size, so that
# chaotic columns such as contact forces do not crowd out the rest. What is learned is noisier.
MEASURED_ERROR, LEARNED_ERROR = 0.003, 0.5
# Training sees windows of a dozen rows. A memory that went on filling for longer would reach states
# that neither the decoders nor the policy have seen.
MEMORY_LEAK = 0.5
LARGEST_CHANGE = 20.0  # Keeps an imagined episode that runs away finite.
GATE_GAIN = 4.0  # Lets the gate on a change close fully.
# The mean squared difference of two codes, whose own mean square is 1, that tells frames apart.
CONTRASTIVE_TEMPERATURE = 0.1
CHANGE_GAIN = 2.0  # A change is smaller than a value, so the model reads it this much larger.
# The policy reads a change this much smaller. It is the noisiest part of a state, and the GRU's
# memory has the motion too.
POLICY_CHANGE_GAIN = 0.3
TERMINAL_BIAS = -5.0  # Makes an untrained model expect episodes to go on.
