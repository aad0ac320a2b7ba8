import os

# Tests run in several processes, whose BLAS threads would only fight.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
