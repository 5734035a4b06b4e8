"""The entry point of a trial's process: runs the job pickled in `argv[1]`, and overwrites that file with the result."""

import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    pickle_path = Path(sys.argv[1])
    job = pickle.loads(pickle_path.read_bytes())
    pickle_path.write_bytes(pickle.dumps(job()))
