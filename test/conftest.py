import os

# Every program that a test compiles is also proved by the buffer checker.
os.environ["ABUT_CHECK_BUFFERS"] = "1"
