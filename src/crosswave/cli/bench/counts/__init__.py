"""Our machine code beside Triton's and IREE's, in the simulator's counts. None of them is a time."""
