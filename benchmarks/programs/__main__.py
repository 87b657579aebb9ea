import sys

from benchmarks.programs import call

if __name__ == "__main__":
    call(*sys.argv[1:])
