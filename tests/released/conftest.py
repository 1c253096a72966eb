# A stored fault's own test fails for as long as Paddle has the fault.
collect_ignore_glob = ["*/test_fault_*.py"]
