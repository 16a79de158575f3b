"""Stream trajectories from disk or S3 into PyTorch.

`trajfeed.shards` builds, stores and opens datasets. `trajfeed.stream` turns them into batches.
"""

from trajfeed.legacy import forward_old_paths

__version__ = "0.2.0"

forward_old_paths()
